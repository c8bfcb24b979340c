//! The flags of `doctor`.
