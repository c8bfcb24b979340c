//! Unwinds copied user stacks.
