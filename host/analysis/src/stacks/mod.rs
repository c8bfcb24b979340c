//! Call stacks, rebuilt from trace or taken from samples.
