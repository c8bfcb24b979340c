//! Counts for each instruction and source line of a function.
