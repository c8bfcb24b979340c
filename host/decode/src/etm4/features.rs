//! The parts of a configuration that decide how packets are read.

use crate::config::{bit, field};
use crate::{Config, Profile, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Features {
    pub ete: bool,
    pub m_profile: bool,
    pub speculation_depth: u32,
    pub vmid_bytes: u32,
    pub context_id_bytes: u32,
    pub cycle_count_bits: u32,
    /// TRCIDR0.COMMOPT is 0.
    pub cycle_counts_commit: bool,
    /// TRCIDR0.COMMTRANS is 0.
    pub transaction_start_is_p0: bool,
    /// Whether a timestamp is valid only if a Timestamp Marker came before it.
    pub timestamps_are_marked: bool,
    // The following fields say whether the unit has these packets. If it does not, their headers
    // are reserved.
    pub q: bool,
    pub conditional: bool,
    pub ignore: bool,
    pub timestamp_marker: bool,
    pub function_return: bool,
    pub instrumentation: bool,
}

impl Features {
    pub fn new(config: &Config) -> Self {
        let (idr0, idr2) = (config.etm4.trcidr0, config.etm4.trcidr2);
        let ete = config.protocol() == Protocol::Ete;
        let m_profile = config.profile() == Profile::M;
        let minor = config.version().1;
        Self {
            ete,
            m_profile,
            speculation_depth: config.speculation_depth(),
            vmid_bytes: match field(idr2, 10, 5) {
                bytes @ (1 | 2 | 4) => bytes,
                _ => 0,
            },
            context_id_bytes: if field(idr2, 5, 5) == 4 { 4 } else { 0 },
            cycle_count_bits: 12 + field(idr2, 25, 4),
            cycle_counts_commit: !(bit(idr0, 29) && bit(idr0, 7)),
            transaction_start_is_p0: !bit(idr0, 30),
            timestamps_are_marked: ete && minor >= 1 && bit(idr0, 23),
            q: field(idr0, 15, 2) != 0,
            conditional: !ete && bit(idr0, 6) && field(config.etm4.trcconfigr, 8, 3) != 0,
            ignore: ete || minor >= 3,
            timestamp_marker: ete || minor >= 6,
            function_return: m_profile && minor >= 2,
            instrumentation: ete && minor >= 3,
        }
    }
}
