//! The formats that hold call stacks.
