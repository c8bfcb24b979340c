//! Reads `PERF_RECORD_SAMPLE`.

use coretrail_format::records::{CopiedRegisters, NewSample, StackCopy, TakenBranch};

use crate::kernel::{
    Attr, FieldReader, Kernel, RawRecord,
    abi::{flag, misc, sample},
};

/// In a call chain, a word of this value or more is a marker that says whose frames follow.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;

/// The architectures whose stacks the host can unwind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserRegisters {
    AArch64,
    Arm,
    X86_64,
}

impl UserRegisters {
    /// AArch64's link register, which is all that a stack of frame pointers needs.
    pub const LINK: u64 = 1 << 30;

    /// The kernel decides how registers are numbered, whatever the width of the sampled program.
    pub fn of(kernel: &dyn Kernel) -> Option<Self> {
        match &*kernel.system().machine {
            // A 64-bit kernel gives the second name to a 32-bit user space.
            "aarch64" | "armv8l" => Some(Self::AArch64),
            "x86_64" => Some(Self::X86_64),
            machine => machine.starts_with("arm").then_some(Self::Arm),
        }
    }

    /// Returns the mask of all registers that an unwind table can refer to.
    pub fn mask(self, kernel: &dyn Kernel) -> u64 {
        let has_sve = || kernel.exists("/proc/sys/abi/sve_default_vector_length");
        match self {
            Self::AArch64 if has_sve() => ((1 << 33) - 1) | sample::VECTOR_LENGTH_REGISTER,
            Self::AArch64 => (1 << 33) - 1,
            Self::Arm => (1 << 16) - 1,
            Self::X86_64 => 0xff_01ff,
        }
    }

    /// Returns the mask of the program counter.
    fn pc(self) -> u64 {
        match self {
            Self::AArch64 => 1 << 32,
            Self::Arm => 1 << 15,
            Self::X86_64 => 1 << 8,
        }
    }
}

/// Returns the register whose bit is `wanted`, from the `values` of all those in `mask`.
fn register(mask: u64, values: &[u8], wanted: u64) -> u64 {
    let below = (mask & (wanted - 1)).count_ones() as usize;
    FieldReader(values.get(below * 8..).unwrap_or_default()).u64()
}

pub struct SampleParser {
    kernel: Vec<u64>,
    user: Vec<u64>,
    branches: Vec<TakenBranch>,
    /// A call chain of this many frames may have had more.
    deepest: usize,
    registers: Option<UserRegisters>,
}

impl SampleParser {
    pub fn new(kernel: &dyn Kernel) -> Self {
        let deepest = kernel.number("/proc/sys/kernel/perf_event_max_stack").unwrap_or(127);
        Self {
            kernel: Vec::new(),
            user: Vec::new(),
            branches: Vec::new(),
            deepest: deepest as usize,
            registers: UserRegisters::of(kernel),
        }
    }

    /// Parses a sample. The caller fills in the event and the CPU, which it knows from the ring.
    pub fn sample<'a>(&'a mut self, attr: &Attr, raw: RawRecord<'a>) -> NewSample<'a> {
        let has = |field| attr.sample_type & field != 0;
        let mut fields = FieldReader(raw.body);
        let (ip, pid, tid, time) = (fields.u64(), fields.u32(), fields.u32(), fields.u64());
        let period = if has(sample::PERIOD) { fields.u64() } else { attr.sample_period };
        let mut sample = NewSample { pid, tid, time, period, ..NewSample::default() };
        let in_user = raw.misc & misc::CPUMODE_MASK == misc::USER;

        self.kernel.clear();
        self.user.clear();
        if has(sample::CALLCHAIN) {
            let words = fields.u64().min(fields.0.len() as u64 / 8);
            let mut of_user = in_user;
            for _ in 0..words {
                match fields.u64() {
                    context @ FIRST_CONTEXT.. => of_user = context == CONTEXT_USER,
                    // The outermost frame record holds no return address.
                    0 => {}
                    address if of_user => self.user.push(address),
                    address => self.kernel.push(address),
                }
            }
            sample.cut = self.kernel.len() + self.user.len() >= self.deepest;
        }
        // With `:p`, the IP is more exact than the registers from which the chain was walked.
        let own = if in_user { &mut self.user } else { &mut self.kernel };
        match own.first_mut() {
            Some(first) => *first = ip,
            None => own.push(ip),
        }
        if in_user {
            self.kernel.clear();
        }

        self.branches.clear();
        let branches = if has(sample::BRANCH_STACK) { fields.u64() } else { 0 };
        for _ in 0..branches.min(fields.0.len() as u64 / 24) {
            let [from, to, flags] = [(); 3].map(|()| fields.u64());
            self.branches.push(TakenBranch { from, to, mispredicted: flags & 1 != 0 });
        }

        let abi = if has(sample::REGS_USER) { fields.u64() } else { 0 };
        if abi != 0 {
            let mask = attr.sample_regs_user;
            let values = fields.bytes(mask.count_ones() as usize * 8);
            let is_64_bit = abi == sample::REGS_ABI_64;
            if has(sample::STACK_USER) {
                let reserved = fields.u64() as usize;
                let bytes = fields.bytes(reserved);
                let bytes = &bytes[..bytes.len().min(fields.u64() as usize)];
                let registers = CopiedRegisters::All { is_64_bit, mask, values };
                let is_whole = values.len() == mask.count_ones() as usize * 8;
                sample.copy = is_whole.then_some(StackCopy { registers, bytes });
                if self.user.is_empty() {
                    self.user.extend(self.registers.map(|it| register(mask, values, it.pc())));
                }
            } else if is_64_bit && self.registers == Some(UserRegisters::AArch64) {
                sample.link = register(mask, values, UserRegisters::LINK);
            }
        }
        // If the interrupt skidded into the kernel, the sample still belongs to the user code that
        // entered it.
        if attr.has(flag::EXCLUDE_KERNEL) && !self.user.is_empty() {
            self.kernel.clear();
        }
        NewSample { kernel: &self.kernel, user: &self.user, branches: &self.branches, ..sample }
    }
}

/// Whether samples of `attr` hold call stacks, or copies to unwind.
pub fn has_stacks(attr: &Attr) -> bool {
    attr.sample_type & sample::CALLCHAIN != 0
}
