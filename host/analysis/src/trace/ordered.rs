//! Flow in the order of time, across CPUs and sinks.
