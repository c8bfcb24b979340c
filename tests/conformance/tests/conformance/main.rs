//! The decoder against known executions and against OpenCSD.

mod corpus;
mod counting;
mod coverage;
mod damage;
mod examples;
mod executions;
mod seeds;
