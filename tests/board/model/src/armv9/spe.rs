//! The Statistical Profiling Extension: selects an instruction in every interval, filters its
//! record, and writes that to the profiling buffer.

use coretrail_board::layout::SPE_INTERRUPT;
use coretrail_encoder::{Context, Kind, Random};

use super::record::{Extras, Operation, Pipeline, RECORD_BYTES, Record};
use super::{MemoryAccess, memory};
use crate::cpu::{Run, Step};
use crate::qemu::extensions::{set_interrupt, system_counter};
use crate::ram::Ram;

// The registers, as positions in `Spe::registers`.
const FIRST: u16 = 8 * 9;
const PMSCR: usize = 0;
const PMSICR: usize = 2;
const PMSIRR: usize = 3;
const PMSFCR: usize = 4;
const PMSEVFR: usize = 5;
const PMSLATFR: usize = 6;
const PMSIDR: usize = 7;
const PMBLIMITR: usize = 8;
const PMBPTR: usize = 9;
const PMBSR: usize = 11;
const PMBIDR: usize = 15;

const SAMPLES_USER: u64 = 1 << 0;
const SAMPLES_KERNEL: u64 = 1 << 1;
const WITH_CONTEXT: u64 = 1 << 3;
const WITH_PHYSICAL_ADDRESS: u64 = 1 << 4;
const WITH_TIMESTAMP: u64 = 1 << 5;
const WITH_JITTER: u64 = 1;
const FILTER_EVENTS: u64 = 1 << 0;
const FILTER_TYPES: u64 = 1 << 1;
const FILTER_LATENCY: u64 = 1 << 2;
const STATUS_FULL: u64 = 1;
const STATUS_COLLISION: u64 = 1 << 16;
const STATUS_SERVICE: u64 = 1 << 17;

/// All three filters, data sources, 12-bit counters and records of 64 bytes. The shortest interval
/// is 512 instructions, so that one block never has two samples.
const IDENTITY: u64 = 2 << 16 | 6 << 12 | 2 << 8 | 0b1_1111;

pub struct Spe {
    cpu: usize,
    ram: Ram,
    registers: [u64; 16],
    pipeline: Pipeline,
    random: Random,
    /// Whether the last sampled operation will still be in flight when the next is selected.
    will_collide: bool,
    /// What the selected instruction of the current block accessed, once it has got that far.
    pub access: Option<MemoryAccess>,
}

impl Spe {
    pub fn new(cpu: usize, ram: Ram) -> Self {
        let mut registers = [0; 16];
        registers[PMSIDR] = IDENTITY;
        registers[PMBIDR] = RECORD_BYTES.ilog2().into();
        let (pipeline, random) = (Pipeline::default(), Random::new(cpu as u64));
        Self { cpu, ram, registers, pipeline, random, will_collide: false, access: None }
    }

    pub fn read(&self, register: u16) -> u64 {
        self.registers[usize::from(register - FIRST)]
    }

    pub fn write(&mut self, register: u16, value: u64) {
        match usize::from(register - FIRST) {
            PMBSR => self.set_status(value),
            register => self.registers[register] = value,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.registers[PMBLIMITR] & 1 != 0 && self.has(PMSCR, SAMPLES_USER | SAMPLES_KERNEL)
    }

    pub fn samples_kernel(&self) -> bool {
        self.is_enabled() && self.has(PMSCR, SAMPLES_KERNEL)
    }

    /// Counts what has run. Returns the position in the next block, from 1, of the instruction that
    /// is selected, or 0.
    pub fn step(&mut self, step: &Step) -> u64 {
        if self.registers[PMSICR] == 0 {
            self.registers[PMSICR] = self.interval();
        }
        if let Some(run) = step.run.as_ref().filter(|run| self.counts(run.context)) {
            self.ran(run);
        }
        self.access = None;
        let next = step.next.as_ref().filter(|(_, context)| self.counts(*context));
        next.map_or(0, |_| self.registers[PMSICR])
    }

    fn has(&self, register: usize, bits: u64) -> bool {
        self.registers[register] & bits != 0
    }

    fn counts(&self, context: Context) -> bool {
        self.has(PMSCR, if context.exception_level == 0 { SAMPLES_USER } else { SAMPLES_KERNEL })
    }

    fn interval(&mut self) -> u64 {
        let jitter = if self.has(PMSIRR, WITH_JITTER) { self.random.below(256) } else { 0 };
        (self.registers[PMSIRR] & 0xFFFF_FF00) + u64::from(jitter)
    }

    fn ran(&mut self, run: &Run) {
        let (instructions, position) =
            ((run.code.end - run.code.start) / 4, self.registers[PMSICR]);
        if instructions < position {
            self.registers[PMSICR] -= instructions;
            return;
        }
        let interval = self.interval();
        self.registers[PMSICR] = position + interval - instructions;
        if std::mem::take(&mut self.will_collide) {
            self.registers[PMBSR] |= STATUS_COLLISION;
            return;
        }
        let branch = run.waypoint.filter(|it| position == instructions && it.kind != Kind::Barrier);
        let operation = branch.map(Operation::Branch).or(self.access.map(Operation::Access));
        let pc = run.code.start + 4 * (position - 1);
        let record = self.pipeline.run(pc, operation.unwrap_or(Operation::Other));
        self.will_collide = u64::from(record.latency) > interval;
        if self.passes_filters(&record) && !self.has(PMBSR, STATUS_SERVICE) {
            self.store(&record, run.context);
        }
    }

    fn passes_filters(&self, record: &Record) -> bool {
        let type_bit = match record.operation {
            Operation::Other => 0,
            Operation::Branch(_) => 1 << 16,
            Operation::Access(access) => 1 << (17 + u32::from(access.is_store)),
        };
        let lacks_events = self.has(PMSEVFR, !u64::from(record.events));
        let is_quick = u64::from(record.latency) < self.registers[PMSLATFR];
        !(self.has(PMSFCR, FILTER_TYPES) && !self.has(PMSFCR, type_bit)
            || self.has(PMSFCR, FILTER_EVENTS) && lacks_events
            || self.has(PMSFCR, FILTER_LATENCY) && is_quick)
    }

    fn store(&mut self, record: &Record, context: Context) {
        let access = self.access.filter(|_| self.has(PMSCR, WITH_PHYSICAL_ADDRESS));
        let bytes = record.encode(&Extras {
            context_id: self.has(PMSCR, WITH_CONTEXT).then_some(context.context_id),
            physical_address: access.and_then(|it| memory::translate(self.ram, it.address)),
            timestamp: self.has(PMSCR, WITH_TIMESTAMP).then(system_counter),
        });
        memory::write(self.ram, self.registers[PMBPTR], &bytes);
        self.registers[PMBPTR] += bytes.len() as u64;
        if self.registers[PMBPTR] + RECORD_BYTES as u64 > self.registers[PMBLIMITR] & !0xFFF {
            self.set_status(self.registers[PMBSR] | STATUS_SERVICE | STATUS_FULL);
        }
    }

    fn set_status(&mut self, status: u64) {
        if (std::mem::replace(&mut self.registers[PMBSR], status) ^ status) & STATUS_SERVICE != 0 {
            set_interrupt(self.cpu, SPE_INTERRUPT, status & STATUS_SERVICE != 0);
        }
    }
}
