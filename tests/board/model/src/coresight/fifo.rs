//! The fill level of a trace unit's FIFO, behind a slow bus.

const CAPACITY: f64 = 256.0;
/// The bus takes a byte in this many cycles. That is enough for a loop of short calls on a little
/// core, unless branch broadcast is on.
const CYCLES_PER_BYTE: f64 = 2.5;

#[derive(Default)]
pub struct Fifo {
    bytes: f64,
    /// After an overflow, the unit traces nothing until its FIFO is empty.
    pub is_recovering: bool,
}

impl Fifo {
    pub fn pass_cycles(&mut self, cycles: u64) {
        self.bytes = (self.bytes - cycles as f64 / CYCLES_PER_BYTE).max(0.0);
        self.is_recovering &= self.bytes > 0.0;
    }

    /// Returns whether these bytes make it overflow.
    pub fn add(&mut self, bytes: usize) -> bool {
        self.bytes += bytes as f64;
        self.bytes > CAPACITY
    }
}
