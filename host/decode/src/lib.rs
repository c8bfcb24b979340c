//! A decoder for Arm CoreSight instruction trace.
