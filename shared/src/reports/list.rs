//! The result of `list`.
