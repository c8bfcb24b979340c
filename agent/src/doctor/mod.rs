//! What the device can do, and what stands in the way.
