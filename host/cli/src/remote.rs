//! The flags that choose a device.
