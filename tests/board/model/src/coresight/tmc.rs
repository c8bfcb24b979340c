//! The Trace Memory Controller: an ETF has its own SRAM, and an ETR writes to the guest's RAM.

use std::sync::atomic::Ordering;

use coretrail_board::layout::ETF_BYTES;
use coretrail_encoder::Formatter;

use super::buffer::Buffer;
use crate::ram::{Ram, Registers};

const RSZ: usize = 0x004;
const STS: usize = 0x00C;
const RRD: usize = 0x010;
const RRP: usize = 0x014;
const RWP: usize = 0x018;
const CTL: usize = 0x020;
const MODE: usize = 0x028;
const RRPHI: usize = 0x038;
const RWPHI: usize = 0x03C;
const AXICTL: usize = 0x110;
const DBALO: usize = 0x118;
const DBAHI: usize = 0x11C;
const FFCR: usize = 0x304;
const DEVID: usize = 0xFC8;

const STS_FULL: u32 = 1 << 0;
const STS_READY: u32 = 1 << 2;
const STS_EMPTY: u32 = 1 << 4;
const MODE_HARDWARE_FIFO: u32 = 2;
const AXICTL_SCATTER_GATHER: u32 = 1 << 7;
const FFCR_FLUSH: u32 = 1 << 6;
const FFCR_STOP_ON_FLUSH: u32 = 1 << 12;
const DEVID_ETR: u32 = 1 << 6;
const DEVID_ETF: u32 = 2 << 6;
const DEVID_64_BIT_MEMORY: u32 = 3 << 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Disabled,
    Running,
    /// Still enabled, but stopped by a flush.
    Stopped,
}

pub struct Tmc {
    registers: Registers,
    /// Where an ETR finds its buffer.
    system_memory: Option<Ram>,
    state: State,
    formatter: Formatter,
    buffer: Buffer,
    /// The next word to write.
    write: usize,
    /// How many words before `write` have not been read.
    unread: usize,
    wrapped: bool,
}

impl Tmc {
    pub fn etf(registers: Registers) -> Self {
        Self::new(registers, DEVID_ETF, None, Buffer::on_chip(ETF_BYTES))
    }

    pub fn etr(registers: Registers, ram: Ram) -> Self {
        Self::new(registers, DEVID_ETR, Some(ram), Buffer::default())
    }

    fn new(registers: Registers, kind: u32, system_memory: Option<Ram>, buffer: Buffer) -> Self {
        registers.set(DEVID, kind | DEVID_64_BIT_MEMORY);
        registers.set(RSZ, buffer.words() as u32);
        let tmc = Self {
            registers,
            system_memory,
            state: State::Disabled,
            formatter: Formatter::new(),
            buffer,
            write: 0,
            unread: 0,
            wrapped: false,
        };
        tmc.publish();
        tmc
    }

    /// Whether trace passes through, to the next sink.
    pub fn is_link(&self) -> bool {
        self.state == State::Running && self.registers.get(MODE) == MODE_HARDWARE_FIFO
    }

    pub fn capture(&mut self, trace_id: u8, bytes: &[u8]) {
        if self.state == State::Running {
            self.formatter.push(trace_id, bytes);
            self.store_frames();
            self.publish();
        }
    }

    pub fn access(&mut self, offset: usize, store: bool) {
        let value = self.registers.get(offset);
        match (offset, store) {
            (CTL, true) if value & 1 == 0 => self.state = State::Disabled,
            (CTL, true) if self.state == State::Disabled => self.start(),
            (FFCR, true) if value & FFCR_FLUSH != 0 => self.flush(value),
            (RRP, true) if self.system_memory.is_none() => {
                let words = self.buffer.words();
                self.unread = (self.write + words - value as usize / 4 % words) % words;
            }
            (RRD, false) => self.unread = self.unread.saturating_sub(1),
            _ => return,
        }
        self.publish();
    }

    fn start(&mut self) {
        if let Some(ram) = self.system_memory {
            let base = self.registers.get_pair(DBALO, DBAHI);
            let buffer = match self.registers.get(AXICTL) & AXICTL_SCATTER_GATHER {
                0 => Buffer::flat(ram, base, self.registers.get(RSZ) as usize * 4),
                _ => Buffer::scattered(ram, base),
            };
            self.buffer = buffer.unwrap_or_default();
        }
        self.state = State::Running;
        self.formatter = Formatter::new();
        (self.write, self.unread, self.wrapped) = (0, 0, false);
    }

    fn flush(&mut self, control: u32) {
        if self.state == State::Running {
            self.formatter.flush();
            self.store_frames();
            if control & FFCR_STOP_ON_FLUSH != 0 {
                self.state = State::Stopped;
            }
        }
        self.registers.set(FFCR, control & !FFCR_FLUSH);
    }

    fn store_frames(&mut self) {
        let frames = self.formatter.output();
        for word in frames.as_chunks().0 {
            let Some((slot, _)) = self.buffer.get(self.write) else { break };
            slot.store(u32::from_le_bytes(*word), Ordering::Relaxed);
            self.unread = (self.unread + 1).min(self.buffer.words());
            self.write += 1;
            if self.write == self.buffer.words() {
                (self.write, self.wrapped) = (0, true);
            }
        }
        frames.clear();
    }

    /// Writes the registers' values to RAM. The model learns of a load only after it happened, so
    /// each value must be there already.
    fn publish(&self) {
        let flag = |set: bool, bit: u32| if set { bit } else { 0 };
        let ready = flag(self.state != State::Running, STS_READY);
        self.registers
            .set(STS, ready | flag(self.wrapped, STS_FULL) | flag(self.unread == 0, STS_EMPTY));

        let words = self.buffer.words().max(1);
        let read = (self.write + words - self.unread) % words;
        let address = |index| self.buffer.get(index).map_or(0, |(_, address)| address);
        self.registers.set_pair(RWP, RWPHI, address(self.write));
        self.registers.set_pair(RRP, RRPHI, address(read));
        let next = self.buffer.get(read).filter(|_| self.unread != 0);
        self.registers.set(RRD, next.map_or(u32::MAX, |(word, _)| word.load(Ordering::Relaxed)));
    }
}
