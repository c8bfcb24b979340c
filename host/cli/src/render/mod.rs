//! Tables and documents on standard output.
