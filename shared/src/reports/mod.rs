//! Results that the agent produces and that either program prints.

pub mod doctor;
pub mod list;
pub mod stat;
