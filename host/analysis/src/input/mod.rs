//! Readers of each kind of file.

pub mod capture;
mod registers;
