//! Where a frame returns to.

use crate::unwind::Cut;

/// The result of one step up the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The frame is the outermost one.
    None,
    /// The frame returns to this address, which may be signed.
    At(u64),
    /// The frame cannot be left, for this reason.
    Lost(Cut),
    /// The description of the frame is wrong, or leads to a value that is lost.
    Unknown,
}
