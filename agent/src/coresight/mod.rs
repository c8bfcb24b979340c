//! Trace units, sinks and the paths between them.
