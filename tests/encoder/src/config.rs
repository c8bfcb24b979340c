//! The registers that shape a trace unit's output.

/// A trace unit's ID registers and programming.
///
/// A feature is on when TRCCONFIGR asks for it and the ID registers offer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Optional features, COMMOPT and COMMTRANS.
    pub trcidr0: u32,
    /// The architecture version. A major version of 5 or more (0xF on hardware) means ETE.
    pub trcidr1: u32,
    /// The sizes of the context ID, the VMID and the cycle counter.
    pub trcidr2: u32,
    /// The maximum speculation depth.
    pub trcidr8: u32,
    /// The features that are asked for.
    pub trcconfigr: u32,
    /// The cycle count threshold.
    pub trcccctlr: u32,
    /// Bytes between sync points, or 0 for none but the first.
    pub sync_period: usize,
    /// Seeds every choice that the architecture leaves open.
    pub seed: u64,
    /// A speculating unit goes down a wrong path at about one waypoint in this many.
    pub wrong_path_period: u32,
    /// Also emit the legal sequences that OpenCSD 1.8 decodes wrongly:
    ///
    /// - a return that only the return stack resolves, before a Q or Source Address element;
    /// - an Exception packet that doubles as a branch's target, with the return stack on;
    /// - a Q element that is committed only after later elements have arrived;
    /// - a Context packet without an address, in AArch32.
    pub rare_sequences: bool,
}

impl Default for Config {
    /// A Cortex-A55's unit with every option off.
    fn default() -> Self {
        Self {
            trcidr0: 0x2800_0EA1,
            trcidr1: 0x4100_F420,
            trcidr2: 0x2000_1088,
            trcidr8: 0,
            trcconfigr: 1,
            trcccctlr: 256,
            sync_period: 4096,
            seed: 1,
            wrong_path_period: 24,
            rare_sequences: false,
        }
    }
}

impl Config {
    /// TRCCONFIGR.BB.
    pub const BRANCH_BROADCAST: u32 = 1 << 3;
    /// TRCCONFIGR.CCI.
    pub const CYCLE_COUNTS: u32 = 1 << 4;
    /// TRCCONFIGR.CID.
    pub const CONTEXT_ID: u32 = 1 << 6;
    /// TRCCONFIGR.VMID.
    pub const VMID: u32 = 1 << 7;
    /// TRCCONFIGR.TS.
    pub const TIMESTAMPS: u32 = 1 << 11;
    /// TRCCONFIGR.RS.
    pub const RETURN_STACK: u32 = 1 << 12;
    /// TRCCONFIGR.QE, with and without counts.
    pub const Q_ELEMENTS: u32 = 3 << 13;

    /// Whether the unit speaks ETE.
    pub fn is_ete(&self) -> bool {
        self.trcidr1 >> 8 & 0xF >= 5
    }

    /// Whether every taken branch is followed by its target.
    pub fn branch_broadcast(&self) -> bool {
        self.asks(Self::BRANCH_BROADCAST) && self.offers(5)
    }

    /// Whether cycles are counted.
    pub fn cycle_counts(&self) -> bool {
        self.asks(Self::CYCLE_COUNTS) && self.offers(7)
    }

    /// Whether timestamps are traced.
    pub fn timestamps(&self) -> bool {
        self.asks(Self::TIMESTAMPS) && self.trcidr0 >> 24 & 0x1F != 0
    }

    /// Whether predictable returns go without an address.
    pub fn return_stack(&self) -> bool {
        self.asks(Self::RETURN_STACK) && self.offers(9)
    }

    /// How many bytes of the context ID are traced.
    pub fn context_id_bytes(&self) -> usize {
        if self.asks(Self::CONTEXT_ID) { (self.trcidr2 >> 5 & 0x1F).min(4) as usize } else { 0 }
    }

    /// How many bytes of the VMID are traced.
    pub fn vmid_bytes(&self) -> usize {
        if self.asks(Self::VMID) { (self.trcidr2 >> 10 & 0x1F).min(4) as usize } else { 0 }
    }

    /// COMMOPT is 0.
    pub(crate) fn cycle_counts_commit(&self) -> bool {
        !self.offers(29)
    }

    /// COMMTRANS is 0.
    pub(crate) fn transaction_start_is_p0(&self) -> bool {
        !self.offers(30)
    }

    pub(crate) fn cycle_threshold(&self) -> u32 {
        (self.trcccctlr & 0xFFF).max(1)
    }

    pub(crate) fn cycle_limit(&self) -> u32 {
        (1 << (12 + (self.trcidr2 >> 25 & 0xF).min(8))) - 1
    }

    fn asks(&self, bits: u32) -> bool {
        self.trcconfigr & bits != 0
    }

    fn offers(&self, bit: u32) -> bool {
        self.trcidr0 >> bit & 1 != 0
    }
}
