//! The field numbers and enum values of Perfetto's protobuf schema that the export uses.

/// The fields of `Trace`.
pub mod trace {
    pub const PACKET: u32 = 1;
}

/// The fields of `TracePacket`.
pub mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED: u32 = 12;
    pub const FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const PERF_SAMPLE: u32 = 66;

    pub const CLEARS_STATE: u32 = 1;
    pub const NEEDS_STATE: u32 = 2;
}

/// The fields of `TrackEvent`.
pub mod event {
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;
    pub const FLOW: u32 = 47;
    pub const TERMINATING_FLOW: u32 = 48;

    pub const BEGIN: u32 = 1;
    pub const END: u32 = 2;
    pub const INSTANT: u32 = 3;
}

/// The fields of `TrackDescriptor`.
pub mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
}

/// The fields of `InternedData`.
pub mod interned {
    pub const EVENT_NAME: u32 = 2;
    pub const FUNCTION_NAME: u32 = 5;
    pub const FRAME: u32 = 6;
    pub const CALLSTACK: u32 = 7;
    pub const MAPPING_PATH: u32 = 17;
    pub const MAPPING: u32 = 19;

    /// Every interned entry has its ID in this field.
    pub const ID: u32 = 1;
    /// The text of an `EventName` or an `InternedString`.
    pub const TEXT: u32 = 2;
}

/// The fields of `ProcessDescriptor`.
pub mod process {
    pub const PID: u32 = 1;
    pub const NAME: u32 = 6;
}

/// The fields of `ThreadDescriptor`.
pub mod thread {
    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const NAME: u32 = 5;
}

/// The fields of `Mapping`.
pub mod mapping {
    pub const PATH_ID: u32 = 7;
}

/// The fields of `Frame`.
pub mod frame {
    pub const FUNCTION_NAME_ID: u32 = 2;
    pub const MAPPING_ID: u32 = 3;
}

/// The fields of `Callstack`.
pub mod callstack {
    pub const FRAME_ID: u32 = 2;
}

/// The fields of `PerfSample`, and the values of its CPU mode.
pub mod perf_sample {
    pub const CPU: u32 = 1;
    pub const PID: u32 = 2;
    pub const TID: u32 = 3;
    pub const CALLSTACK_ID: u32 = 4;
    pub const CPU_MODE: u32 = 5;

    pub const MODE_KERNEL: u32 = 1;
    pub const MODE_USER: u32 = 2;
}
