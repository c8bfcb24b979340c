//! Unwinds 32-bit Arm code where DWARF call frame information is missing or inexact.
//!
//! `.ARM.exidx` is made for exceptions, so it describes a function only where it calls another. A
//! sample can also fall in a prologue or an epilogue. The instructions from the sample onwards are
//! therefore followed until they return or make a call, and only then is the table applied.

mod a32;
mod ahead;
mod exidx;
mod operations;
mod t32;

pub(super) use ahead::{Route, follow, follow_briefly};
pub(super) use exidx::{ExceptionIndex, IndexEntry};
pub(super) use operations::{Operation, apply, operations_of, restores_return};
