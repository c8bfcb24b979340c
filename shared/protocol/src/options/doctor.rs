//! The flags of `doctor`.

use serde::{Deserialize, Serialize};

use super::Format;

/// The flags of `doctor`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct DoctorOptions {
    /// Fail unless instruction trace works too
    #[arg(long)]
    pub etm: bool,
    /// Also say whether this Android app can be profiled, and how
    #[arg(long, value_name = "PACKAGE", value_parser = super::target::parse_package)]
    pub app: Option<String>,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}
