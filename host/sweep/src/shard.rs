//! The parts into which a sweep is split, so that several hosts can share it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One of the equal parts into which the runs of a sweep are divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    /// The number of this part, counted from 1.
    pub index: u32,
    /// The number of parts.
    pub of: u32,
}

impl Shard {
    /// The only shard of a sweep that is not split.
    pub const WHOLE: Self = Self { index: 1, of: 1 };
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        let sound = parsed.filter(|&(index, of)| (1..=of).contains(&index) && of <= 10_000);
        sound
            .map(|(index, of)| Self { index, of })
            .ok_or("expected I/N with I from 1 to N, such as 2/4")
    }
}
