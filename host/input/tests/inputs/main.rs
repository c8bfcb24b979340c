//! Tests the reading of other tools' files, and the search for their code and symbols.

mod answers;
mod damage;
mod debug_files;
mod names;
mod perf_forms;
mod raw_dumps;
mod snapshots;
mod stripped;
mod support;
mod symbols;
mod unwinding;
mod writer;
