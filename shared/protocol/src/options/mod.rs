//! The flags that the host and the agent both take. The host sends them on as they are.

pub mod counting;
pub mod doctor;
pub mod events;
pub mod record;
pub mod target;

use serde::{Deserialize, Serialize};

/// The form of a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}
