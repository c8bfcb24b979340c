//! A profiler and instruction tracer for Arm Linux and Android devices.
