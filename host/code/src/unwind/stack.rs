//! The call stack of a sample, and the ways in which it can be incomplete or doubtful.

use coretrail_decode::{Address, ImageId};
use smallvec::SmallVec;

/// The call stack of one sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampledStack {
    /// The sampled instruction, followed by its callers from the innermost to the outermost.
    /// perf's context markers are not included.
    pub frames: SmallVec<[Address; 1]>,
    /// How many of the leading entries are in the kernel. The entry after them is the address at
    /// which user code was interrupted, not a return address.
    pub kernel_frames: usize,
    /// The frames that are special, by their index in `frames`, in rising order.
    pub marks: Vec<(usize, FrameMark)>,
    /// Why the outermost callers are missing, if they are.
    pub cut: Option<Cut>,
}

/// What is special about one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameMark {
    /// The address is that of the frame's own instruction, and is not a return address. An example
    /// is the instruction that a signal interrupted.
    Exact,
    /// The frame was found without an unwind table, because this image has none for the frame
    /// before it. A caller may be missing between the two.
    Guessed(ImageId),
}

/// Why a stack lacks its outermost callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cut {
    /// The kernel stopped following frame pointers.
    KernelLimit,
    /// The stack is deeper than the CPU's branch stack.
    BranchStackFull,
    /// The next frame lies beyond the part of the stack that was copied.
    CopyEnded,
    /// The next frame is on another stack, which was not copied.
    OtherStack,
    /// The sample lacks a register that is needed to find the next frame.
    MissingRegister,
    /// The outermost frame that was found is in this image, which has no unwind table for it.
    NoTable(ImageId),
    /// The unwind table of this image does not lead to a caller.
    WrongTable(ImageId),
    /// The sampled instruction is in memory of which the recording has no mapping.
    Unmapped,
    /// The sample is from an architecture or a byte order that cannot be unwound.
    Unsupported,
}

impl SampledStack {
    /// The only frame of a wait whose stack was not recorded. No code lies at this address.
    pub const UNRECORDED: Address = Address(u64::MAX);

    /// Returns whether the frame at this index holds a return address. Its function is then the one
    /// that contains the byte before that address.
    pub fn is_return(&self, index: usize) -> bool {
        index != 0 && index != self.kernel_frames && self.mark(index) != Some(FrameMark::Exact)
    }

    /// Returns what is special about the frame at this index, if anything is.
    pub fn mark(&self, index: usize) -> Option<FrameMark> {
        let found = self.marks.binary_search_by_key(&index, |&(marked, _)| marked).ok()?;
        Some(self.marks[found].1)
    }

    /// Returns the user's part of the stack, or all of it if it has no such part.
    pub fn without_kernel_frames(&self) -> Self {
        let skipped = if self.kernel_frames < self.frames.len() { self.kernel_frames } else { 0 };
        let moved = |&(index, mark): &(usize, FrameMark)| Some((index.checked_sub(skipped)?, mark));
        Self {
            frames: self.frames[skipped..].into(),
            kernel_frames: self.kernel_frames - skipped,
            marks: self.marks.iter().filter_map(moved).collect(),
            cut: self.cut,
        }
    }

    /// Appends the caller of the frame that is outermost so far.
    pub fn push(&mut self, address: Address, mark: Option<FrameMark>) {
        self.marks.extend(mark.map(|mark| (self.frames.len(), mark)));
        self.frames.push(address);
    }
}
