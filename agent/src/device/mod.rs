//! CPUs, clusters and settings of the device.
