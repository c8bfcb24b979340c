//! The on-device half of coretrail.
