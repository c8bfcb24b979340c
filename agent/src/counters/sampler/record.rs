//! Reads `PERF_RECORD_SAMPLE`.

use coretrail_format::records::{NewSample, StackCopy};

use crate::kernel::{
    Attr, FieldReader, Kernel, RawRecord,
    abi::{flag, misc, sample},
};

/// In a call chain, a word of this value or more is a marker that says whose frames follow.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const ABI_64: u64 = 2;

/// The architectures whose stacks the host can unwind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserRegisters {
    AArch64,
    X86_64,
}

impl UserRegisters {
    pub fn of(kernel: &dyn Kernel) -> Option<Self> {
        match &*kernel.system().machine {
            "aarch64" => Some(Self::AArch64),
            "x86_64" => Some(Self::X86_64),
            _ => None,
        }
    }

    /// FP, LR if there is one, SP and PC, which lie in that order in perf's numbering.
    pub fn mask(self) -> u64 {
        match self {
            Self::AArch64 => 0b1111 << 29,
            Self::X86_64 => 0b111 << 6,
        }
    }
}

pub struct SampleParser {
    kernel: Vec<u64>,
    user: Vec<u64>,
    /// A call chain of this many frames may have had more.
    deepest: usize,
}

impl SampleParser {
    pub fn new(kernel: &dyn Kernel) -> Self {
        let deepest = kernel.number("/proc/sys/kernel/perf_event_max_stack").unwrap_or(127);
        Self { kernel: Vec::new(), user: Vec::new(), deepest: deepest as usize }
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

        let abi = if has(sample::REGS_USER) { fields.u64() } else { 0 };
        if abi != 0 {
            let fp = fields.u64();
            let lr = if attr.sample_regs_user == UserRegisters::AArch64.mask() {
                fields.u64()
            } else {
                0
            };
            let (sp, pc) = (fields.u64(), fields.u64());
            if has(sample::STACK_USER) {
                let reserved = fields.u64() as usize;
                let bytes = fields.bytes(reserved);
                let bytes = &bytes[..bytes.len().min(fields.u64() as usize)];
                if self.user.is_empty() {
                    self.user.push(pc);
                }
                sample.copy = (abi == ABI_64).then_some(StackCopy { pc, sp, fp, lr, bytes });
                sample.cut |= abi != ABI_64;
            } else if abi == ABI_64 {
                sample.link = lr;
            }
        }
        // If the interrupt skidded into the kernel, the sample still belongs to the user code that
        // entered it.
        if attr.has(flag::EXCLUDE_KERNEL) && !self.user.is_empty() {
            self.kernel.clear();
        }
        NewSample { kernel: &self.kernel, user: &self.user, ..sample }
    }
}

/// Whether samples of `attr` hold call stacks, or copies to unwind.
pub fn has_stacks(attr: &Attr) -> bool {
    attr.sample_type & sample::CALLCHAIN != 0
}
