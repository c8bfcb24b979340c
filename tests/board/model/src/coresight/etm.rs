//! A core's trace unit: its registers, and the logic that passes execution to the encoder.

use std::ops::Range;
use std::sync::Arc;

use coretrail_board::Soc;
use coretrail_board::layout::Cluster;
use coretrail_encoder::{Config, Context, Encoder, Location};

use super::Fabric;
use super::fifo::Fifo;
use super::view_inst::ViewInst;
use crate::armv9::Trbe;
use crate::cpu::{Exception, Run, Step};
use crate::machine::now;
use crate::qemu::extensions::system_counter;
use crate::ram::Registers;

const TRCPRGCTLR: usize = 0x004;
const TRCSTATR: usize = 0x00C;
const TRCCONFIGR: usize = 0x010;
const TRCTSCTLR: usize = 0x030;
const TRCSYNCPR: usize = 0x034;
const TRCCCCTLR: usize = 0x038;
const TRCTRACEIDR: usize = 0x040;
const TRCIDR8: usize = 0x180;
const TRCIDR0: usize = 0x1E0;
const TRCIDR1: usize = 0x1E4;
const TRCIDR2: usize = 0x1E8;
const TRCIDR3: usize = 0x1EC;
const TRCIDR4: usize = 0x1F0;
const TRCIDR5: usize = 0x1F4;
const TRCOSLSR: usize = 0x304;
const TRCPDSR: usize = 0x314;
const TRCDEVARCH: usize = 0xFBC;

const IDLE_AND_STABLE: u32 = 3;
/// The cycles that a little core loses at each taken branch. A big core loses none, so a test knows
/// what each function gains there.
const LITTLE_BRANCH_PENALTY: u32 = 4;

/// What both clusters have: four comparator pairs, two counters, an OS lock, and power.
const COMMON: [(usize, u32); 6] = [
    (TRCIDR3, 0x0D7B_0004),
    (TRCIDR4, 0x1117_0004),
    (TRCIDR5, 0x28C7_081E),
    (TRCOSLSR, 8),
    (TRCPDSR, 1),
    (TRCSTATR, IDLE_AND_STABLE),
];
/// ETMv4.2 with a return stack.
const LITTLE: [(usize, u32); 5] = [
    (TRCIDR0, 0x2800_0EA1),
    (TRCIDR1, 0x4100_F420),
    (TRCIDR2, 0x2000_1088),
    (TRCIDR8, 0),
    (TRCDEVARCH, 0x4772_4A13),
];
/// ETMv4.0 that traces speculatively, and commits in its cycle counts.
const BIG: [(usize, u32); 5] = [
    (TRCIDR0, 0x0800_0CA1),
    (TRCIDR1, 0x5300_F400),
    (TRCIDR2, 0x1000_0488),
    (TRCIDR8, 6),
    (TRCDEVARCH, 0x4770_4A13),
];

/// ETE 1.0, which uses the core's OS lock, and can trace CONTEXTIDR_EL2 in place of the VMID.
const ETE: [(usize, u32); 6] = [
    (TRCIDR0, 0x2800_0EA1),
    (TRCIDR1, 0x4100_FFF0),
    (TRCIDR2, 0x5000_1088),
    (TRCIDR8, 0),
    (TRCDEVARCH, 0x4770_5A13),
    (TRCOSLSR, 0x10),
];

/// While the unit traces, it hands its bytes to the funnel once it has this many.
const FIFO_BYTES: usize = 48;
/// Cycles between timestamps, when the driver asks for them as often as possible.
const TIMESTAMP_CYCLES: u64 = 512;

/// Where a trace unit sends its bytes.
pub enum Output {
    /// The funnel of an ETMv4's cluster.
    Funnel(Arc<Fabric>),
    /// An ETE's own trace buffer.
    Trbe(Trbe),
}

pub struct Etm {
    cluster: Cluster,
    registers: Registers,
    pub output: Output,
    session: Option<Session>,
    sessions: u64,
    has_slow_bus: bool,
}

impl Etm {
    pub fn new(cluster: Cluster, registers: Registers, output: Output, has_slow_bus: bool) -> Self {
        let identity = match (&output, cluster) {
            (Output::Trbe(_), _) => &ETE[..],
            (_, Cluster::Little) => &LITTLE,
            (_, Cluster::Big) => &BIG,
        };
        for &(offset, value) in COMMON.iter().chain(identity) {
            registers.set(offset, value);
        }
        Self { cluster, registers, output, session: None, sessions: 0, has_slow_bus }
    }

    pub fn is_enabled(&self) -> bool {
        self.session.is_some()
    }

    pub fn traces_kernel(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.view.allows_level(session.soc.kernel_level()))
    }

    /// Applies a write to a register. Returns whether it enabled or disabled the unit.
    pub fn written(&mut self, offset: usize) -> bool {
        let enable = self.registers.get(TRCPRGCTLR) & 1 != 0;
        if offset != TRCPRGCTLR || enable == self.is_enabled() {
            return false;
        }
        if let Some(session) = &mut self.session {
            session.stop(self.registers);
            self.drain(0);
        }
        self.sessions += 1;
        self.session = enable.then(|| Session::new(self.cluster, self.registers, self.sessions));
        self.registers.set(TRCSTATR, if enable { 0 } else { IDLE_AND_STABLE });
        true
    }

    pub fn step(&mut self, step: &Step) {
        if let Some(session) = &mut self.session {
            if let Output::Trbe(trbe) = &self.output {
                session.permitted_levels = trbe.permitted_levels();
            }
            let before = session.encoder.output().len();
            session.step(step);
            if self.has_slow_bus {
                let bytes = session.encoder.output().len() - before;
                session.queue(bytes);
            }
            // A real FIFO runs empty within a few cycles, once the core has left the traced code.
            let threshold = if session.position == Position::Off { 1 } else { FIFO_BYTES };
            self.drain(threshold);
        }
    }

    /// Empties the FIFO, and begins the trace that follows with a sync point. The driver has
    /// prohibited trace, or not yet enabled it, when it starts or stops a TRBE.
    pub fn synchronize(&mut self) {
        if let Some(session) = &mut self.session {
            session.switch_off();
            session.encoder.stop();
            self.drain(0);
        }
    }

    fn drain(&mut self, threshold: usize) {
        let Some(session) = &mut self.session else { return };
        let bytes = session.encoder.output();
        if bytes.len() >= threshold {
            match &mut self.output {
                Output::Funnel(fabric) => fabric.carry(self.cluster, session.trace_id, bytes),
                Output::Trbe(trbe) => trbe.collect(bytes),
            }
            bytes.clear();
        }
    }
}

/// The state of the trace, as a decoder would see it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Off,
    AfterWaypoint,
    /// Trace cannot stop here, because a decoder learns of these instructions only from the next
    /// element.
    BetweenWaypoints,
    AfterException,
}

/// The state of the unit from when it is enabled until it is disabled.
struct Session {
    soc: Soc,
    /// A bit for each exception level at which TRFCR lets the unit trace.
    permitted_levels: u8,
    encoder: Encoder,
    view: ViewInst,
    fifo: Fifo,
    trace_id: u8,
    position: Position,
    context: Context,
    /// The number of instructions so far, which paces the unit's counters.
    cycle: u64,
    /// What a taken branch costs beyond the one cycle of every instruction.
    branch_penalty: u32,
    /// Cycles of traced code that have not been passed to the encoder yet.
    untold_cycles: u32,
    timestamps: bool,
    /// The cycle at which the next periodic timestamp is due.
    timestamp_due: Option<u64>,
}

impl Session {
    fn new(cluster: Cluster, registers: Registers, seed: u64) -> Self {
        let sync_exponent = registers.get(TRCSYNCPR) & 0x1F;
        let config = Config {
            trcidr0: registers.get(TRCIDR0),
            trcidr1: registers.get(TRCIDR1),
            trcidr2: registers.get(TRCIDR2),
            trcidr8: registers.get(TRCIDR8),
            trcconfigr: registers.get(TRCCONFIGR),
            trcccctlr: registers.get(TRCCCCTLR),
            sync_period: if sync_exponent == 0 { 0 } else { 1 << sync_exponent.max(8) },
            seed,
            ..Config::default()
        };
        Self {
            soc: if config.is_ete() { Soc::Armv9 } else { Soc::Armv8 },
            permitted_levels: u8::MAX,
            encoder: Encoder::new(config),
            view: ViewInst::new(registers),
            fifo: Fifo::default(),
            trace_id: registers.get(TRCTRACEIDR) as u8 & 0x7F,
            position: Position::Off,
            context: Context::default(),
            cycle: 0,
            branch_penalty: if cluster == Cluster::Little { LITTLE_BRANCH_PENALTY } else { 0 },
            untold_cycles: 0,
            timestamps: config.timestamps(),
            timestamp_due: (registers.get(TRCTSCTLR) != 0).then_some(TIMESTAMP_CYCLES),
        }
    }

    fn step(&mut self, step: &Step) {
        match &step.run {
            Some(run) => self.ran(run),
            None => self.switch_off(),
        }
        if let Some(exception) = &step.exception {
            self.exception(exception);
        }
        match &step.next {
            Some((code, context)) => self.arrive(code, *context),
            None => self.switch_off(),
        }
    }

    /// Counts the bytes of the last step against the FIFO.
    fn queue(&mut self, bytes: usize) {
        if self.fifo.add(bytes) && self.position == Position::AfterWaypoint {
            self.encoder.overflow();
            self.fifo.is_recovering = true;
            self.position = Position::Off;
        }
    }

    fn ran(&mut self, run: &Run) {
        if run.code.is_empty() {
            return;
        }
        let instructions = (run.code.end - run.code.start) / 4;
        self.cycle += instructions;
        self.fifo.pass_cycles(instructions);
        self.view.executed(&run.code, self.as_traced(run.context).exception_level);
        if self.position == Position::Off {
            return;
        }
        self.untold_cycles += instructions as u32;
        let Some(waypoint) = run.waypoint else {
            self.position = Position::BetweenWaypoints;
            return;
        };
        self.position = Position::AfterWaypoint;
        self.untold_cycles += if waypoint.taken { self.branch_penalty } else { 0 };
        self.encoder.waypoint(waypoint);
        self.encoder.cycles(std::mem::take(&mut self.untold_cycles));
        if self.timestamp_due.is_some_and(|due| self.cycle >= due) {
            self.timestamp_due = Some(self.cycle + TIMESTAMP_CYCLES);
            self.timestamp();
        }
    }

    fn exception(&mut self, exception: &Exception) {
        // The last waypoint may have led out of the traced code, or into another context.
        if self.position != Position::Off {
            self.arrive(
                &(exception.return_to..exception.return_to.saturating_add(4)),
                exception.context,
            );
        }
        if self.position != Position::Off {
            self.encoder.exception(exception.number, Location::a64(exception.return_to));
            self.encoder.cycles(std::mem::take(&mut self.untold_cycles));
            self.position = Position::AfterException;
        }
    }

    fn arrive(&mut self, code: &Range<u64>, context: Context) {
        let (at, context) = (Location::a64(code.start), self.as_traced(context));
        let level = context.exception_level;
        let is_permitted = self.permitted_levels >> level & 1 != 0 && !self.fifo.is_recovering;
        match (self.position, is_permitted && self.view.shows(code, level, self.cycle)) {
            (Position::BetweenWaypoints, _) => return,
            (_, false) => return self.switch_off(),
            (Position::AfterWaypoint, true) if context == self.context => return,
            (Position::AfterWaypoint, true) => self.encoder.context(context),
            (Position::AfterException, true) => self.encoder.vector(at, context),
            (Position::Off, true) => self.encoder.trace_on(at, context),
        }
        (self.position, self.context) = (Position::AfterWaypoint, context);
        self.timestamp();
    }

    /// A kernel at EL2 keeps the thread's ID in CONTEXTIDR_EL2, which is traced as the VMID.
    fn as_traced(&self, context: Context) -> Context {
        match self.soc {
            Soc::Armv8 => context,
            Soc::Armv9 => Context {
                exception_level: context.exception_level * 2,
                context_id: 0,
                vmid: context.context_id,
                ..context
            },
        }
    }

    /// The core leaves the traced code, which gives its speculation the time to resolve.
    fn switch_off(&mut self) {
        if std::mem::replace(&mut self.position, Position::Off) != Position::Off {
            self.encoder.flush();
            self.timestamp();
        }
    }

    fn timestamp(&mut self) {
        if self.timestamps {
            self.encoder.timestamp(if self.soc == Soc::Armv9 { system_counter() } else { now() });
        }
    }

    fn stop(&mut self, registers: Registers) {
        self.switch_off();
        self.encoder.stop();
        self.view.save(registers);
    }
}
