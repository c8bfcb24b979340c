//! The measured command.
