//! The Trace Buffer Extension in fill mode, and the trace filter register that its driver uses.

use coretrail_board::layout::TRBE_INTERRUPT;

use super::memory;
use crate::qemu::extensions::set_interrupt;
use crate::ram::Ram;

const TRFCR: u16 = 8 * 2 + 1;
const TRBLIMITR: u16 = 8 * 11;
const TRBPTR: u16 = 8 * 11 + 1;
const TRBBASER: u16 = 8 * 11 + 2;
const TRBSR: u16 = 8 * 11 + 3;
const TRBIDR: u16 = 8 * 11 + 7;

const ENABLED: u64 = 1;
const PAGE_MASK: u64 = !0xFFF;
const STATUS_FILLED: u64 = 1;
const STATUS_STOPPED: u64 = 1 << 17;
const STATUS_WRAPPED: u64 = 1 << 20;
const STATUS_INTERRUPT: u64 = 1 << 22;
/// The write pointer must start on a multiple of 64 bytes.
const ALIGNMENT: u64 = 6;

pub struct Trbe {
    cpu: usize,
    ram: Ram,
    filter: u64,
    limit: u64,
    pointer: u64,
    base: u64,
    status: u64,
}

impl Trbe {
    pub fn new(cpu: usize, ram: Ram) -> Self {
        Self { cpu, ram, filter: 0, limit: 0, pointer: 0, base: 0, status: 0 }
    }

    /// Whether a write to `register` can start or stop the collection of trace.
    pub fn starts_or_stops(register: u16) -> bool {
        register == TRBLIMITR
    }

    /// Returns a bit for each exception level at which trace is allowed.
    pub fn permitted_levels(&self) -> u8 {
        (self.filter & 1 | (self.filter & 2) << 1) as u8
    }

    pub fn read(&self, register: u16) -> u64 {
        match register {
            TRFCR => self.filter,
            TRBLIMITR => self.limit,
            TRBPTR => self.pointer,
            TRBBASER => self.base,
            TRBSR => self.status,
            TRBIDR => ALIGNMENT,
            _ => 0,
        }
    }

    pub fn write(&mut self, register: u16, value: u64) {
        match register {
            TRFCR => self.filter = value,
            TRBLIMITR => self.limit = value,
            TRBPTR => self.pointer = value,
            TRBBASER => self.base = value,
            TRBSR => self.set_status(value),
            _ => {}
        }
    }

    /// Writes trace up to the limit. From there until the driver restarts it, all trace is lost.
    pub fn collect(&mut self, bytes: &[u8]) {
        if self.limit & ENABLED == 0 || self.status & STATUS_STOPPED != 0 {
            return;
        }
        let limit = self.limit & PAGE_MASK;
        let bytes = &bytes[..bytes.len().min((limit - self.pointer) as usize)];
        memory::write(self.ram, self.pointer, bytes);
        self.pointer += bytes.len() as u64;
        if self.pointer == limit {
            self.pointer = self.base;
            self.set_status(STATUS_FILLED | STATUS_STOPPED | STATUS_WRAPPED | STATUS_INTERRUPT);
        }
    }

    fn set_status(&mut self, status: u64) {
        if (std::mem::replace(&mut self.status, status) ^ status) & STATUS_INTERRUPT != 0 {
            set_interrupt(self.cpu, TRBE_INTERRUPT, status & STATUS_INTERRUPT != 0);
        }
    }
}
