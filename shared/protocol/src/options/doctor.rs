//! The flags of `doctor`.

use serde::{Deserialize, Serialize};

use super::Format;

/// The flags of `doctor`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct DoctorOptions {
    /// Fail unless instruction trace works too
    #[arg(long)]
    pub etm: bool,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}
