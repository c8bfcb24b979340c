//! The flags and the opening of an INPUT.
