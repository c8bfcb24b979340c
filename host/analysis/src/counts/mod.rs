//! Reduces a recording to counts that can be added to those of others, and makes results from them.

mod identity;
mod reduce;
mod restore;
mod shapes;

pub use reduce::{Decoded, reduce};
pub use restore::CountedInput;
