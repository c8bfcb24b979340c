//! The recording loop.
