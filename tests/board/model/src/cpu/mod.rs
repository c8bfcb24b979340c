//! Works out what a core executed from the blocks that it enters.
//!
//! A block may be left at any instruction: by a fault, or because QEMU wants to run an atomic or
//! an I/O instruction on its own. So a block is counted only when the next one is entered.

mod block;

use std::ops::Range;

use coretrail_encoder::{Context, Kind, Waypoint, a64};

pub use block::{Block, Mode};

use crate::qemu::Register;

/// Consecutive instructions that all executed.
pub struct Run {
    pub code: Range<u64>,
    pub context: Context,
    /// What the last of them did, if it gets an atom.
    pub waypoint: Option<Waypoint>,
}

pub struct Exception {
    pub number: u16,
    /// The first instruction that did not execute.
    pub return_to: u64,
    /// The state that it would have executed in.
    pub context: Context,
}

/// Everything that happened between two block entries, in the order of the fields.
pub struct Step {
    /// `None` if the core comes from code that was not followed.
    pub run: Option<Run>,
    pub exception: Option<Exception>,
    /// The code that is about to run, unless it cannot be traced.
    pub next: Option<(Range<u64>, Context)>,
}

struct Current {
    block: &'static Block,
    start: u64,
    context: Context,
}

#[derive(Default)]
pub struct Follower {
    current: Option<Current>,
}

impl Follower {
    /// The core enters `block`. Call this on the core's own thread.
    pub fn enter(&mut self, block: &'static Block, reached_waypoint: bool) -> Step {
        let start = Register::Pc.read();
        let resume = if block.vector.is_some() { Register::Elr.read() } else { start };
        let run = self.current.take().and_then(|current| current.ran(resume, reached_waypoint));

        // A new context ID takes effect at an ISB.
        let synchronized = |waypoint: Waypoint| waypoint.kind == Kind::Barrier;
        let context_id = match &run {
            Some(run) if !run.waypoint.is_some_and(synchronized) => run.context.context_id,
            _ => Register::Contextidr.read() as u32,
        };
        let exception = block.vector.filter(|_| run.is_some()).map(|vector| {
            let from_user = Register::Spsr.read() & 0xC == 0;
            let context = if from_user { Context::user } else { Context::kernel }(context_id);
            Exception { number: vector.exception_number(), return_to: resume, context }
        });

        let context = match block.mode {
            Mode::User => Some(Context::user(context_id)),
            Mode::Kernel => Some(Context::kernel(context_id)),
            Mode::Untraced => None,
        };
        self.current = context.map(|context| Current { block, start, context });
        Step { run, exception, next: context.map(|context| (start..start + block.bytes, context)) }
    }

    pub fn is_in_kernel(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.block.mode == Mode::Kernel)
    }

    /// Forgets the current block, because the next blocks will not be reported to the model.
    pub fn lose_track(&mut self) {
        self.current = None;
    }
}

impl Current {
    /// The part of the block that executed, given that the program goes on at `resume`.
    fn ran(self, resume: u64, reached_waypoint: bool) -> Option<Run> {
        let Self { block, start, context } = self;
        let end = start + block.bytes;
        match block.waypoint {
            Some(opcode) if reached_waypoint => {
                let waypoint = a64::classify(opcode, end - 4)?.executed(end - 4, resume)?;
                Some(Run { code: start..end, context, waypoint: Some(waypoint) })
            }
            _ => (start..=end).contains(&resume).then_some(Run {
                code: start..resume,
                context,
                waypoint: None,
            }),
        }
    }
}
