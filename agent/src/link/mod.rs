//! Where the agent's output goes: a file, or the host.
