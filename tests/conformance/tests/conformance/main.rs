//! The decoder against known executions and against OpenCSD.

mod coverage;
mod damage;
mod executions;
mod seeds;
