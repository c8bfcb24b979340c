//! Tests inputs that are built to crash the program or exhaust its resources.
#![cfg(target_os = "linux")]

mod limits;
mod replay;
