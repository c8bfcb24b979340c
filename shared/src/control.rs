//! Messages between host and agent.
