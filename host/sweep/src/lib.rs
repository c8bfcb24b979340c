//! Runs a matrix of measurements over lab devices.
