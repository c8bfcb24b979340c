//! The seam between the agent and the kernel.
