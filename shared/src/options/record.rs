//! The flags of `record`.
