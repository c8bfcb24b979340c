//! A QEMU plugin that plays CoreSight hardware.
