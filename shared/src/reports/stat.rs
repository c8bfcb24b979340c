//! The result of `stat`.
