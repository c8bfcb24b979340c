//! Chooses how text reports spell the names of functions.

use std::borrow::Cow;

use coretrail_code::symbols::shortened;

use super::Cell;

/// The spelling of names in text. JSON, CSV and exports always have the full names.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct NameStyle {
    /// Do not shorten long C++ and Rust names in text
    #[arg(long)]
    full_names: bool,
}

impl NameStyle {
    /// The style of documents that programs read.
    pub const FULL: Self = Self { full_names: true };

    pub fn show(self, name: &str) -> Cow<'_, str> {
        if self.full_names { name.into() } else { shortened(name) }
    }

    pub fn cell(self, name: &str) -> Cell {
        Cell::Text(self.show(name).into())
    }
}
