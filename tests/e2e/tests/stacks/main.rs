//! Call stacks and their exports, from real programs.

mod board;
mod exports;
mod log;
mod schema;
