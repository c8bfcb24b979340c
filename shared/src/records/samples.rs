//! Sampled events and their samples.

use serde::{Deserialize, Serialize};

use crate::capture::Record;

/// An event that was sampled. It precedes its samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampledEvent {
    pub name: String,
}

impl Record for SampledEvent {
    const KIND: u16 = 64;
}
