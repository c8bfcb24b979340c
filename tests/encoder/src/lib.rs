//! Encodes executions as ETMv4 and ETE trace, for tests.
