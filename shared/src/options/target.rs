//! What to observe, and for how long.
