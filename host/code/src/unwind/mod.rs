//! Finds call stacks in copies of a thread's registers and stack, for Arm and x86 in both widths.
//!
//! Each module uses only those above it:
//!
//! - `stack`: the result, and why it can be incomplete.
//! - `registers` and `memory`: what is known of one frame.
//! - `instructions`: the few instructions that unwinding has to recognize.
//! - `dwarf`, `arm` and `signal`: the ways in which a frame's caller is described.
//! - `tables`: all the unwind tables of one image.
//! - `step`: chooses, for one address, how to find its caller.
//! - `walk`: repeats those steps for one sample.
//! - `faults`: the findings about incomplete stacks.

mod arm;
mod dwarf;
mod faults;
mod instructions;
mod memory;
mod registers;
mod signal;
mod stack;
mod step;
mod tables;
mod walk;

pub use faults::StackFaults;
pub use registers::Registers;
pub use stack::{Cut, FrameMark, SampledStack};
pub use walk::{AddressSpaceView, Unwinder};
