//! Android apps: on the board that plays a retail phone, and in recordings from real phones.
#![cfg(target_os = "linux")]

mod access;
mod java;
mod phone;
