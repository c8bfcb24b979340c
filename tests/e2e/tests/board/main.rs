//! Instruction trace on the virtual board: Linux's own drivers and a real adb, over simulated
//! hardware.

#![cfg(target_os = "linux")]

mod armv9;
mod basics;
mod changed_code;
mod crashes;
mod failures;
mod flight_recorder;
mod kernel_trace;
mod kernels;
mod model;
mod options;
mod quirks;
mod remedies;
mod slow_calls;
mod support;
mod targets;
mod threads;
mod weights;
