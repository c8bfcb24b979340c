//! The decoder against known executions and against OpenCSD.

mod coverage;
mod damage;
mod examples;
mod executions;
mod seeds;
