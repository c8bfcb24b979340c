//! The values of `--sort` and `--by`.

use coretrail_recording::{Grouping, Key, LineOrder};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SortKey {
    #[value(aliases = ["sym", "symbol"])]
    Function,
    #[value(alias = "dso")]
    Image,
    #[value(alias = "tid")]
    Thread,
    #[value(alias = "pid")]
    Process,
    Comm,
    Cpu,
    Cluster,
    #[value(alias = "ip")]
    Instruction,
    #[value(alias = "addr")]
    DataAddress,
    #[value(alias = "dcacheline")]
    CacheLine,
    #[value(alias = "symbol_daddr")]
    DataSymbol,
    #[value(name = "self", alias = "overhead")]
    Own,
    Total,
    Calls,
    Latency,
    L1dMisses,
    LlcMisses,
    TlbMisses,
    Mispredictions,
}

impl SortKey {
    /// Parses `--by`, which takes only the keys that divide a profile into lines.
    pub fn parse_division(text: &str) -> Result<Self, &'static str> {
        let key = <Self as clap::ValueEnum>::from_str(text, false).ok();
        key.filter(|key| key.line_key().is_some())
            .ok_or("expected thread, process, comm, cpu or cluster")
    }

    /// Converts a list of keys. If several of them give an order, the first one applies.
    pub fn grouping(keys: &[Self]) -> Grouping {
        let order = match keys.iter().find(|key| key.line_key().is_none()) {
            Some(Self::Total) => LineOrder::Total,
            Some(Self::Calls) => LineOrder::Calls,
            Some(Self::Latency) => LineOrder::Latency,
            Some(Self::L1dMisses) => LineOrder::L1dMisses,
            Some(Self::LlcMisses) => LineOrder::LlcMisses,
            Some(Self::TlbMisses) => LineOrder::TlbMisses,
            Some(Self::Mispredictions) => LineOrder::Mispredictions,
            _ => LineOrder::Own,
        };
        Grouping { keys: keys.iter().filter_map(|key| key.line_key()).collect(), order }
    }

    /// Returns `None` for a key that only orders the lines.
    fn line_key(self) -> Option<Key> {
        Some(match self {
            Self::Function => Key::Function,
            Self::Image => Key::Image,
            Self::Thread => Key::Thread,
            Self::Process => Key::Process,
            Self::Comm => Key::Comm,
            Self::Cpu => Key::Cpu,
            Self::Cluster => Key::Cluster,
            Self::Instruction => Key::Instruction,
            Self::DataAddress => Key::DataAddress,
            Self::CacheLine => Key::CacheLine,
            Self::DataSymbol => Key::DataSymbol,
            _ => return None,
        })
    }
}
