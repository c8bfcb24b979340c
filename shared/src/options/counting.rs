//! Flags for events, counting and sampling.
