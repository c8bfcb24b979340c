//! Holds the decoder against OpenCSD and against known executions.
