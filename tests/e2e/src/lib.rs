//! What the end-to-end tests share: the built programs, workloads, the virtual board, and its
//! ground truth. Every function here panics on failure, with a message that explains it.
//!
//! ```ignore
//! let Some(board) = Board::shared() else { return };
//! let calls = board.push(&workload("trace/calls.c", FREESTANDING));
//! board.coretrail().args(["record", "--etm", "--", &calls, "0", "1000"]).run().ok();
//! let report = analyze(&board.path("capture.trail"));
//! assert_eq!(function(&report, "leaf")["calls"], 1000);
//! ```

#![cfg(target_os = "linux")]

mod board;
mod process;
mod programs;
pub mod truth;

pub use board::Board;
pub use coretrail_board::{AdbServer, Kernel, Options, Quirk, Soc, free_port};
pub use coretrail_skip::{corpus, have, skip};
pub use process::{Run, RunExt, Running, wait_until};
pub use programs::{
    FREESTANDING, agent, analyze, compile, coretrail, coretrail_path, finding, finding_codes,
    function, repository, workload,
};
