//! What the agent and the host share: the capture format, options and control messages.
