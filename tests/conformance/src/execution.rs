//! Runs a program at random, telling a trace unit what happens and noting the truth.

use coretrail_decode::{GapReason, Security, Transaction};
use coretrail_encoder::{Config, Context, Encoder, Kind, Location, Random, Waypoint, exception};

use crate::program::{Effect, Program, World};
use crate::{Flow, State, Step};

/// Runs `blocks` blocks or a few more. Returns the trace and the truth.
pub fn run(program: &Program, config: Config, blocks: u32) -> (Vec<u8>, Flow) {
    let mut random = Random::new(!config.seed);
    let mut core = Core {
        program,
        config,
        encoder: Encoder::new(config),
        truth: Flow::default(),
        thread: Thread { world: World::User64, pc: 0, calls: Vec::new(), id: 0, vmid: 0 },
        preempted: Vec::new(),
        transaction: None,
        time: random.bits() >> random.below(50),
        cycles: 0,
        traces_kernel: !random.one_in(3),
        taken_bias: random.pick(&[2, 2, 4, 20, 20]),
        disturbance: random.pick(&[12, 60, 300]),
        random,
    };
    core.thread = core.new_thread();
    core.trace_on();
    for _ in 0..blocks {
        core.step();
    }
    while !core.block() {}
    core.encoder.stop();
    (std::mem::take(core.encoder.output()), core.truth.without_repeated_contexts())
}

#[derive(Clone, Debug)]
struct Thread {
    world: World,
    /// The index of the next instruction.
    pc: usize,
    calls: Vec<usize>,
    id: u32,
    vmid: u32,
}

struct Core<'a> {
    program: &'a Program,
    config: Config,
    random: Random,
    encoder: Encoder,
    truth: Flow,
    thread: Thread,
    /// The threads that exceptions interrupted, the latest last.
    preempted: Vec<Thread>,
    /// Where a failure of the open transaction leads.
    transaction: Option<Thread>,
    time: u64,
    /// Cycles that no count has reported yet.
    cycles: u32,
    traces_kernel: bool,
    /// All conditional branches are taken but one in this many.
    taken_bias: u32,
    /// Each kind of rare event comes about once in this many blocks.
    disturbance: u32,
}

impl Core<'_> {
    fn step(&mut self) {
        if self.config.trcconfigr & Config::Q_ELEMENTS != 0 && self.random.one_in(10) {
            self.q_element();
        }
        let ended_in_atom = self.block();
        self.pass_time();
        if self.rarely() {
            let events = 1 + self.random.below(15) as u8;
            self.encoder.event(events);
            self.truth.push(Step::Event(events));
        }
        if self.transaction.is_some() {
            match self.random.below(8) {
                0 => self.commit_transaction(),
                1 => self.fail_transaction(),
                _ => {}
            }
        } else if ended_in_atom && self.rarely() {
            self.interrupt_trace();
        } else if self.rarely() {
            self.thread.id = self.random.bits() as u32;
            self.encoder.context(self.context());
            self.note_context();
        }
    }

    fn rarely(&mut self) -> bool {
        self.random.one_in(self.disturbance)
    }

    /// Runs to the next P0 element. Returns whether that was a waypoint that no other element
    /// follows, so that the trace may stop here without losing anything.
    fn block(&mut self) -> bool {
        // With a Source Address element, the waypoints that are not taken go unreported.
        let by_source = self.config.is_ete() && self.random.one_in(6);
        let mut passed = Vec::new();
        let mut patience = if self.rarely() { self.random.below(6) } else { u32::MAX };
        loop {
            let instruction = self.program.instructions[self.thread.pc];
            if patience == 0 {
                passed.into_iter().for_each(|waypoint| self.encoder.waypoint(waypoint));
                let number = self.random.pick(&[
                    exception::IRQ,
                    exception::FIQ,
                    exception::DATA_FAULT,
                    exception::INSTRUCTION_FAULT,
                    exception::TRAP,
                ]);
                self.take_exception(number);
                return false;
            }
            patience -= 1;

            let (start, end) = (instruction.location.address, instruction.end());
            self.truth.push(Step::Range { start, end, instructions: 1 });
            let waypoint = self.execute();
            if instruction.effect == Effect::SystemCall {
                passed.into_iter().for_each(|waypoint| self.encoder.waypoint(waypoint));
                self.take_exception(exception::CALL);
                return false;
            }
            let Some(waypoint) = waypoint else { continue };
            if by_source && !waypoint.taken {
                passed.push(waypoint);
                continue;
            }
            if by_source && waypoint.kind != Kind::ExceptionReturn {
                self.encoder.source_address(instruction.location, waypoint);
            } else {
                passed.into_iter().for_each(|waypoint| self.encoder.waypoint(waypoint));
                self.encoder.waypoint(waypoint);
            }
            match instruction.effect {
                Effect::ExceptionReturn => {
                    self.truth.push(Step::ExceptionReturn);
                    self.encoder.context(self.context());
                    self.note_context();
                }
                Effect::TransactionStart if self.transaction.is_none() => {
                    self.transaction = Some(self.thread.clone());
                    self.encoder.transaction_start();
                    self.truth.push(Step::Transaction(Transaction::Start));
                }
                _ => return true,
            }
            return false;
        }
    }

    /// Moves on by one instruction, and returns it if it is a waypoint.
    fn execute(&mut self) -> Option<Waypoint> {
        let instruction = self.program.instructions[self.thread.pc];
        let kind = match instruction.effect {
            Effect::Jump(_) | Effect::Call(_) => Some(Kind::Direct),
            Effect::IndirectJump | Effect::IndirectCall | Effect::Return => Some(Kind::Indirect),
            Effect::ExceptionReturn => Some(Kind::ExceptionReturn),
            Effect::Barrier | Effect::TransactionStart => Some(Kind::Barrier),
            Effect::Wait => (self.config.trcidr2 >> 31 != 0).then_some(Kind::Barrier),
            Effect::Plain | Effect::SystemCall => None,
        };
        self.thread.pc += 1;
        let kind = kind?;
        let taken = !instruction.conditional || !self.random.one_in(self.taken_bias);
        let links = matches!(instruction.effect, Effect::Call(_) | Effect::IndirectCall);
        let link = links.then(|| self.location());
        if taken {
            if links {
                self.thread.calls.push(self.thread.pc);
            }
            match instruction.effect {
                Effect::Jump(_) | Effect::Call(_) => self.thread.pc = instruction.target,
                Effect::IndirectJump | Effect::IndirectCall => {
                    self.thread.pc = self.any_function(self.thread.world);
                }
                Effect::Return => {
                    // As after a longjmp, which leaves the unit's return stack stale.
                    if self.random.one_in(16) {
                        self.thread.calls.pop();
                    }
                    let caller = self.thread.calls.pop();
                    self.thread.pc = caller.unwrap_or_else(|| self.any_function(self.thread.world));
                }
                Effect::ExceptionReturn => self.schedule(),
                _ => {}
            }
        }
        let conditional = instruction.conditional;
        Some(Waypoint { kind, conditional, taken, link, next: self.location() })
    }

    /// Runs a few instructions under one Q element. A decoder can still list them if they are
    /// counted and only the last is a branch.
    fn q_element(&mut self) {
        let start = self.location().address;
        let (mut count, mut end, mut straight, mut branched) = (0, start, true, false);
        let longest = self.random.pick(&[3, 20, 300]);
        for _ in 0..=self.random.below(longest) {
            let instruction = self.program.instructions[self.thread.pc];
            if let Effect::SystemCall | Effect::ExceptionReturn | Effect::TransactionStart =
                instruction.effect
            {
                break;
            }
            straight &= !branched;
            branched = self.execute().is_some_and(|waypoint| waypoint.kind != Kind::Barrier);
            count += 1;
            end = instruction.end();
        }
        if count != 0 {
            let counted = (!self.random.one_in(8)).then_some(count);
            self.encoder.q_element(counted, self.location());
            self.truth.push(match counted {
                Some(count) if straight => Step::Range { start, end, instructions: count.into() },
                _ => Step::UnknownPath { instructions: counted.unwrap_or(0) },
            });
        }
    }

    fn take_exception(&mut self, number: u16) {
        let return_to = self.location();
        self.encoder.exception(number, return_to);
        self.truth.push(Step::Exception { number, return_address: Some(return_to.address) });
        self.preempted.push(self.thread.clone());
        if self.traces_kernel {
            let pc = self.any_function(World::Kernel);
            self.thread = Thread { world: World::Kernel, pc, calls: Vec::new(), ..self.thread };
            self.encoder.vector(self.location(), self.context());
            self.note_context();
        } else {
            self.schedule();
            self.trace_on();
        }
        self.commit_transaction();
    }

    /// Goes back to the thread that was interrupted last, or on to a new one.
    fn schedule(&mut self) {
        let resumed = self.preempted.pop().filter(|_| !self.random.one_in(4));
        self.thread = resumed.unwrap_or_else(|| self.new_thread());
    }

    fn new_thread(&mut self) -> Thread {
        let world = self.random.pick(&[World::User64, World::User32]);
        let (id, vmid) = (self.random.bits() as u32, self.random.pick(&[1, 0x8765_4321]));
        Thread { world, pc: self.any_function(world), calls: Vec::new(), id, vmid }
    }

    fn any_function(&mut self, world: World) -> usize {
        let functions = &self.program.functions;
        loop {
            let function = &functions[self.random.below(functions.len() as u32) as usize];
            if function.world == world {
                return function.instructions.start;
            }
        }
    }

    fn commit_transaction(&mut self) {
        if self.transaction.take().is_some() {
            self.encoder.transaction_commit();
            self.truth.push(Step::Transaction(Transaction::Commit));
        }
    }

    fn fail_transaction(&mut self) {
        if let Some(thread) = self.transaction.take() {
            self.thread = thread;
            self.encoder.transaction_failure(self.location());
            self.truth.push(Step::Transaction(Transaction::Fail));
            self.encoder.context(self.context());
            self.note_context();
        }
    }

    /// Some of the execution goes untraced: by a filter, a disabled unit or an overflow.
    fn interrupt_trace(&mut self) {
        match self.random.below(4) {
            0 => {
                self.encoder.overflow();
                self.truth.push(Step::Gap(GapReason::Overflow));
                self.cycles = 0;
            }
            1 => {
                self.encoder.stop();
                self.cycles = 0;
            }
            _ => {}
        }
        self.thread = self.new_thread();
        self.trace_on();
    }

    fn trace_on(&mut self) {
        self.encoder.trace_on(self.location(), self.context());
        self.truth.push(Step::TraceOn);
        self.note_context();
    }

    fn pass_time(&mut self) {
        if self.config.cycle_counts() && self.random.one_in(2) {
            let longest = self.random.pick(&[3, 3, 3, 3, 12, 12, 300, 5000]);
            let elapsed = self.random.below(longest);
            self.cycles += elapsed;
            let reported = self.encoder.cycles(elapsed);
            if self.cycles >= self.config.trcccctlr {
                let limit = 1 << (12 + (self.config.trcidr2 >> 25 & 0xF));
                let count = if self.cycles < limit { self.cycles } else { 0 };
                assert_eq!(reported, Some(count));
                self.truth.push(Step::Cycles(count));
                self.cycles = 0;
            }
        }
        if self.config.timestamps() && self.random.one_in(12) {
            let leap = self.random.bits() >> (8 + self.random.below(56));
            self.time = self.time.saturating_add(leap);
            self.encoder.timestamp(self.time);
            self.truth.push(Step::Timestamp { value: self.time, cycles: self.cycles });
        }
    }

    fn location(&self) -> Location {
        self.program.instructions[self.thread.pc].location
    }

    fn context(&self) -> Context {
        Context {
            exception_level: u8::from(self.thread.world == World::Kernel),
            aarch64: self.thread.world != World::User32,
            non_secure: true,
            context_id: self.thread.id,
            vmid: self.thread.vmid,
        }
    }

    fn note_context(&mut self) {
        let context = self.context();
        let traced =
            |value: u32, bytes: usize| (bytes != 0).then(|| value & u32::MAX >> (32 - 8 * bytes));
        self.truth.push(Step::Context(State {
            el: Some(context.exception_level),
            security: Security::NonSecure,
            aarch64: context.aarch64,
            context_id: traced(context.context_id, self.config.context_id_bytes()),
            vmid: traced(context.vmid, self.config.vmid_bytes()),
        }));
    }
}
