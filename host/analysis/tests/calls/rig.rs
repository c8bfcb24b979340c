//! A machine whose threads do what a test says, and the input that it records.
//!
//! Every function has the same code, made of indirect branches. So a test can call, jump and return
//! wherever it likes, and each such step runs three instructions.

use std::{collections::BTreeMap, fmt::Write, io};

use coretrail_analysis::{
    calls::{
        Call, CallEvent, CallSink, CallTree, Link, Moment, StackRequest, Stacks, Timeline,
        TreeRequest,
    },
    report::Report,
};
use coretrail_code::{
    images::{ImageSearch, Images},
    tasks::Tasks,
};
use coretrail_decode::{Etm4Registers, Framing};
use coretrail_encoder::{Config, Context, Encoder, Formatter, Location, a64, exception};
use coretrail_format::{
    Finding,
    records::{Comm, KERNEL_PID, Map, Sideband, Switch},
};
use coretrail_input::{
    Input,
    model::{Buffer, Chunk, ChunkLayout, Filter, InputKind, Metric, SourceId, Trace, TraceSource},
};

/// It gets no symbol.
pub const UNNAMED: &str = "stripped";
const USER: [&str; 13] = [
    "main",
    "a",
    "b",
    "c",
    "d",
    "a.cold",
    "b@plt",
    "setjmp",
    "longjmp",
    "handler",
    "sigreturn",
    "swapcontext",
    UNNAMED,
];
const KERNEL: [&str; 3] = ["vectors", "schedule", "switch_in"];
const USER_BASE: u64 = 0x10_0000;
const KERNEL_BASE: u64 = 0xffff_8000_0000_0000;
const SIZE: u64 = 0x100;
const PID: u32 = 10;

const NOP: u32 = 0xd503_201f;

#[derive(Clone, Copy)]
enum Slot {
    Call,
    OtherCall,
    Jump,
    Return,
    ExceptionReturn,
}

/// The instruction of each slot.
const BRANCHES: [u32; 5] = [0xd63f_0000, 0xd63f_0000, 0xd61f_0000, 0xd65f_03c0, 0xd69f_03e0];

/// A function is `nop`, then a dispatch (`br`) to any of its slots, each of which has another
/// dispatch after it.
fn body() -> Vec<u32> {
    let mut words = vec![NOP, BRANCHES[Slot::Jump as usize]];
    for branch in BRANCHES {
        words.extend([branch, NOP, BRANCHES[Slot::Jump as usize]]);
    }
    words.resize(SIZE as usize / 4, NOP);
    words
}

pub fn entry(name: &str) -> u64 {
    let find =
        |names: &[&str], base| Some(base + SIZE * names.iter().position(|n| *n == name)? as u64);
    find(&USER, USER_BASE).or(find(&KERNEL, KERNEL_BASE)).expect(name)
}

fn slot(function: u64, slot: Slot) -> u64 {
    (function & !(SIZE - 1)) + 8 + 12 * slot as u64
}

/// Where a call from `name` returns to.
pub fn after_call(name: &str) -> u64 {
    slot(entry(name), Slot::Call) + 4
}

/// A place in the middle of `name` that no call returns to.
pub fn middle(name: &str) -> u64 {
    slot(entry(name), Slot::Jump) + 4
}

#[derive(Default)]
pub struct Setup {
    /// TRCCONFIGR bits beside context IDs.
    pub options: u32,
    /// Both CPUs write to one sink.
    pub one_sink: bool,
    pub no_switch_records: bool,
    /// The nanoseconds in a tick of the trace clock, if that is not 1.
    pub tick: Option<u64>,
    /// How long the device has been up when the recording begins, in nanoseconds.
    pub uptime: u64,
}

struct Cpu {
    encoder: Encoder,
    tid: u32,
}

pub struct Rig {
    setup: Setup,
    cpus: Vec<Cpu>,
    sinks: Vec<(Formatter, Buffer, bool)>,
    cpu: usize,
    /// The next instruction of each thread.
    threads: BTreeMap<u32, u64>,
    switches: Vec<Switch>,
    pub time: u64,
}

fn config(setup: &Setup) -> Config {
    Config { trcconfigr: 1 | Config::CONTEXT_ID | setup.options, trcccctlr: 1, ..Config::default() }
}

impl Rig {
    /// Thread 10 starts at `address` on CPU 0.
    pub fn new(setup: Setup, address: u64) -> Self {
        let cpus = (0..2).map(|_| Cpu { encoder: Encoder::new(config(&setup)), tid: 0 }).collect();
        let sinks = (0..if setup.one_sink { 1 } else { 2 }).map(|_| Default::default()).collect();
        let (threads, switches) = Default::default();
        let time = setup.uptime + 100;
        let mut rig = Self { setup, cpus, sinks, cpu: 0, threads, switches, time };
        rig.run(PID, 0, Some(address));
        rig
    }

    pub fn in_main() -> Self {
        Self::new(Setup::default(), entry("main"))
    }

    pub fn encoder(&mut self) -> &mut Encoder {
        &mut self.cpus[self.cpu].encoder
    }

    pub fn pc(&mut self) -> &mut u64 {
        self.threads.entry(self.cpus[self.cpu].tid).or_default()
    }

    fn context(&mut self) -> Context {
        let tid = self.cpus[self.cpu].tid;
        if *self.pc() >= KERNEL_BASE { Context::kernel(tid) } else { Context::user(tid) }
    }

    /// Runs three instructions: the two of a dispatch, and the branch in a slot.
    fn branch(&mut self, kind: Slot, to: u64) -> &mut Self {
        let (pc, dispatch) = (*self.pc(), BRANCHES[Slot::Jump as usize]);
        let from = slot(pc, kind);
        for (opcode, at, next) in [(dispatch, pc + 4, from), (BRANCHES[kind as usize], from, to)] {
            self.encoder().waypoint(a64::classify(opcode, at).unwrap().executed(at, next).unwrap());
        }
        *self.pc() = to;
        self
    }

    pub fn call(&mut self, name: &str) -> &mut Self {
        self.branch(Slot::Call, entry(name))
    }

    /// A call that returns to another address than [`Self::call`]'s.
    pub fn call_elsewhere(&mut self, to: u64) -> &mut Self {
        self.branch(Slot::OtherCall, to)
    }

    pub fn jump(&mut self, to: u64) -> &mut Self {
        self.branch(Slot::Jump, to)
    }

    /// Three instructions that stay in the function.
    pub fn work(&mut self) -> &mut Self {
        let to = slot(*self.pc(), Slot::Jump) + 4;
        self.jump(to)
    }

    pub fn ret(&mut self, to: u64) -> &mut Self {
        self.branch(Slot::Return, to)
    }

    pub fn back_to(&mut self, name: &str) -> &mut Self {
        self.ret(after_call(name))
    }

    pub fn stamp(&mut self, later: u64) -> &mut Self {
        self.time += later;
        let time = self.time / self.setup.tick.unwrap_or(1);
        self.encoder().timestamp(time);
        self
    }

    pub fn exception(&mut self, number: u16) -> &mut Self {
        let pc = Location::a64(*self.pc());
        self.encoder().exception(number, pc);
        self.stamp(0)
    }

    pub fn trace_on(&mut self, address: u64) -> &mut Self {
        *self.pc() = address;
        let context = self.context();
        self.encoder().trace_on(Location::a64(address), context);
        self.stamp(0)
    }

    /// A system call whose handler is traced.
    pub fn enter_kernel(&mut self) -> &mut Self {
        self.enter_kernel_by(exception::CALL)
    }

    pub fn enter_kernel_by(&mut self, number: u16) -> &mut Self {
        *self.exception(number).pc() = entry("vectors");
        let context = self.context();
        self.encoder().vector(Location::a64(entry("vectors")), context);
        self
    }

    pub fn leave_kernel(&mut self, to: u64) -> &mut Self {
        let context = self.branch(Slot::ExceptionReturn, to).context();
        self.encoder().context(context);
        self
    }

    fn switch(&mut self, out: bool) {
        self.time += 10;
        let (cpu, tid) = (self.cpu as u32, self.cpus[self.cpu].tid);
        self.switches.push(Switch { time: self.time, cpu, pid: PID, tid, out });
    }

    /// The thread leaves its CPU by a system call.
    pub fn sleep(&mut self) -> &mut Self {
        self.leave_by(exception::CALL)
    }

    pub fn leave_by(&mut self, number: u16) -> &mut Self {
        self.exception(number).encoder().stop();
        self.switch(true);
        self.drain()
    }

    /// A thread gets a CPU, and goes on where it stopped unless told otherwise.
    pub fn run(&mut self, tid: u32, cpu: usize, address: Option<u64>) -> &mut Self {
        (self.cpu, self.cpus[cpu].tid) = (cpu, tid);
        self.switch(false);
        let address = address.unwrap_or(*self.pc());
        self.trace_on(address)
    }

    pub fn migrate(&mut self) -> &mut Self {
        let (tid, cpu) = (self.cpus[self.cpu].tid, 1 - self.cpu);
        self.sleep().run(tid, cpu, None)
    }

    fn sink(&mut self) -> &mut (Formatter, Buffer, bool) {
        let index = self.cpu % self.sinks.len();
        &mut self.sinks[index]
    }

    fn drain(&mut self) -> &mut Self {
        let (id, bytes) = (0x10 + self.cpu as u8, std::mem::take(self.encoder().output()));
        self.sink().0.push(id, &bytes);
        self
    }

    /// Ends the chunk of this CPU's sink, which must be idle.
    pub fn flush(&mut self) -> &mut Self {
        let cpus = (0..2).filter(|&cpu| self.setup.one_sink || cpu == self.cpu);
        let ids = cpus.map(|cpu| (0x10 + cpu as u8, SourceId(cpu))).collect();
        self.time += 1;
        let time = Some(self.time);
        let (formatter, buffer, lost) = self.sink();
        formatter.flush();
        let parts = vec![std::mem::take(formatter.output()).into()];
        let layout = ChunkLayout::Framed { framing: Framing::Memory, ids };
        buffer.chunks.push(Chunk {
            layout,
            parts,
            time,
            tid: None,
            follows_loss: std::mem::take(lost),
        });
        self
    }

    /// Overwrites what this CPU's sink holds.
    pub fn lose(&mut self) -> &mut Self {
        let sink = self.sink();
        (sink.0, sink.2) = (Formatter::new(), true);
        self
    }

    pub fn record(&mut self) -> Input {
        self.sleep();
        for cpu in 0..self.sinks.len() {
            self.cpu = cpu;
            self.flush();
        }
        let (mut images, mut sideband) = (Images::new(ImageSearch::default()), Sideband::default());
        for (names, base, pid, path) in [
            (&USER[..], USER_BASE, PID, "//anon"),
            (&KERNEL, KERNEL_BASE, KERNEL_PID, "[kernel.kallsyms]"),
        ] {
            let code: Vec<u8> =
                body().repeat(names.len()).iter().flat_map(|w| w.to_le_bytes()).collect();
            let len = code.len() as u64;
            let image = images.add_memory(path.into(), code.into()).0;
            sideband.maps.push(Map { time: 0, pid, start: base, len, file_offset: 0, image });
            for name in names.iter().filter(|&&name| name != UNNAMED) {
                let column = if pid == PID { "100" } else { "T" };
                images.add_symbol_text(
                    pid,
                    format!("{:x} {column} {name}\n", entry(name)).as_bytes(),
                );
            }
        }
        for &tid in self.threads.keys() {
            sideband.comms.push(Comm { time: 0, pid: PID, tid, name: "test".into(), exec: false });
        }
        if !self.setup.no_switch_records {
            sideband.switches = self.switches.clone();
        }
        let mut input = Input::new(InputKind::Capture, images);
        input.tasks = Tasks::new(&sideband);
        input.images.bind_symbol_text(&input.tasks);

        let Config { trcidr0, trcidr1, trcidr2, trcconfigr, .. } = config(&self.setup);
        let registers =
            Etm4Registers { trcidr0, trcidr1, trcidr2, trcconfigr, ..Default::default() };
        let source = |cpu: u32| TraceSource {
            name: format!("cpu{cpu}"),
            cpu: Some(cpu),
            sink: Some(format!("sink{}", cpu as usize % self.sinks.len())),
            config: coretrail_decode::Config::etm4(registers).unwrap(),
            traces_kernel: None,
            memory: None,
        };
        let buffers = self.sinks.iter().map(|(_, buffer, _)| buffer.clone()).collect();
        input.trace =
            Some(Trace { sources: vec![source(0), source(1)], buffers, ..Trace::default() });
        input
    }

    /// See [`stacks`].
    pub fn stacks(&mut self) -> Vec<String> {
        stacks(&self.record(), &Filter::default())
    }
}

pub fn tree(input: &Input) -> CallTree {
    tree_and_findings(input).0
}

pub fn tree_and_findings(input: &Input) -> (CallTree, Vec<Finding>) {
    let request = StackRequest { tree: Some(TreeRequest::default()), ..StackRequest::default() };
    Stacks::of(input, &Filter::default(), request, 1, &|_| {}).tree.unwrap()
}

/// Sums the instructions of each stack that a timeline shows.
struct Folder<'a> {
    timeline: &'a Timeline<'a>,
    last: Vec<(u64, String)>,
    sums: BTreeMap<String, u64>,
}

impl CallSink for Folder<'_> {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        if let CallEvent::Enter(call) | CallEvent::Leave(call, _) = event {
            assert_eq!(stack.last().map(|top| top.function), Some(call.function));
        }
        let stack = &stack[..stack.len() - usize::from(matches!(event, CallEvent::Leave(..)))];
        let path = path(
            stack.iter().map(|call| (&*self.timeline.functions[call.function].name, call.link)),
        );
        let (since, path) =
            std::mem::replace(at.track.slot(&mut self.last), (at.instructions, path));
        if at.instructions > since && !path.is_empty() {
            *self.sums.entry(path).or_default() += at.instructions - since;
        }
        Ok(())
    }
}

fn path<'a>(frames: impl Iterator<Item = (&'a str, Link)>) -> String {
    let mut path = String::new();
    for (name, link) in frames {
        write!(path, "{}{name} ", if link == Link::Unknown { "?" } else { "" }).unwrap();
    }
    path
}

/// Holds a tree's counts against the profile's.
pub fn assert_counts_equal_the_profile(input: &Input, filter: &Filter, tree: &CallTree) {
    let profile = Report::of(input, filter, 1, &|_| {}).traced;
    let flat = profile.by_function(Metric::Instructions).into_iter();
    let flat: BTreeMap<_, _> =
        flat.map(|(id, sum)| (&profile.functions[id].name, (sum.own, sum.calls))).collect();
    let sums = tree.by_function().into_iter().filter(|(_, sum)| sum.own.weight > 0);
    let sums: BTreeMap<_, _> =
        sums.map(|(id, sum)| (&tree.functions[id].name, (sum.own.weight, sum.calls))).collect();
    assert_eq!(sums, flat);
}

/// Each stack with its own steps of three instructions, sorted; `?` marks an unknown caller. The
/// tree, the timeline and the profile must all agree.
pub fn stacks(input: &Input, filter: &Filter) -> Vec<String> {
    // Four jobs divide the threads between two shards.
    let request = StackRequest {
        tree: Some(TreeRequest::default()),
        timeline: true,
        ..StackRequest::default()
    };
    let Stacks { tree, timeline, .. } = Stacks::of(input, filter, request, 4, &|_| {});
    let (tree, _) = tree.unwrap();
    assert_counts_equal_the_profile(input, filter, &tree);
    let mut sums = BTreeMap::new();
    for (id, node) in tree.nodes().filter(|(_, node)| node.own.weight > 0) {
        let frames: Vec<_> =
            tree.stack(id).map(|n| (&*tree.functions[n.function].name, n.link)).collect();
        assert_eq!(sums.insert(path(frames.into_iter().rev()), node.own.weight), None);
    }
    let timeline = timeline.unwrap();
    let mut folder = Folder { timeline: &timeline, last: Vec::new(), sums: BTreeMap::new() };
    timeline.play(&|_| {}, &mut folder).unwrap();
    assert_eq!(folder.sums, sums);
    assert!(folder.last.iter().all(|(_, path)| path.is_empty()), "frames were left open");
    assert_eq!(timeline.instructions, tree.total().weight);
    sums.into_iter().map(|(path, instructions)| format!("{path}{}", instructions / 3)).collect()
}
