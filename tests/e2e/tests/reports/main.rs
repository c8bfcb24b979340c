//! `analyze`, `annotate`, `diff` and the exports that need no call stacks, on board recordings.
//! Each export is read by its real consumer.

mod analyze;
mod annotate;
mod callgrind;
mod coverage;
mod gate;
mod generated;
mod html;
mod inlined;
mod merging;
mod optimizers;
mod perf_data;
mod recorded;
mod stripped;
