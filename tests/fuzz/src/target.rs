//! What every fuzz target provides.

/// One fuzz target.
pub struct Target {
    /// The name by which `scripts/fuzz` selects it.
    pub name: &'static str,
    /// Processes one input, and panics if it finds a fault. Returns whether the input was valid
    /// enough to give a result.
    pub run: fn(&[u8]) -> bool,
    /// Returns valid inputs for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}
