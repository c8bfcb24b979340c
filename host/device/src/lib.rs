//! Reaches an agent on a device.
