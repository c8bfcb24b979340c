//! Input that is made to do harm.
#![cfg(target_os = "linux")]

mod limits;
mod replay;
