//! The perf_event ABI. `perf-event-open-sys` does not build for 32-bit Arm, so the layout is
//! declared here, and tested against that crate's.

/// `perf_event_attr`. Kernels that know a shorter one accept it while the rest is zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    pub kind: u32,
    /// The size of this struct, which is filled in when the event is opened.
    pub size: u32,
    pub config: u64,
    /// The sampling period, or a frequency if [`flag::FREQ`] is set.
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    /// Bits from [`flag`].
    pub flags: u64,
    /// The number of samples that wakes the reader, or of bytes if [`flag::WATERMARK`] is set.
    pub wakeup_events: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

impl Attr {
    pub fn has(&self, flags: u64) -> bool {
        self.flags & flags == flags
    }

    pub fn set(&mut self, flags: u64, on: bool) {
        self.flags = if on { self.flags | flags } else { self.flags & !flags };
    }

    /// The config word that a PMU's `format/` file names.
    pub fn config_word(&mut self, name: &str) -> Option<&mut u64> {
        Some(match name {
            "config" => &mut self.config,
            "config1" => &mut self.config1,
            "config2" => &mut self.config2,
            "config3" => &mut self.config3,
            "config4" => &mut self.config4,
            _ => return None,
        })
    }
}

/// The bit fields of `perf_event_attr`.
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const PINNED: u64 = 1 << 2;
    pub const EXCLUSIVE: u64 = 1 << 3;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQ: u64 = 1 << 10;
    pub const INHERIT_STAT: u64 = 1 << 11;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    /// `precise_ip` is two bits wide.
    pub const PRECISE_IP_SHIFT: u32 = 15;
    pub const MMAP_DATA: u64 = 1 << 17;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_HOST: u64 = 1 << 19;
    pub const EXCLUDE_GUEST: u64 = 1 << 20;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const BUILD_ID: u64 = 1 << 34;
}

/// `PERF_TYPE_*`.
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// `PERF_COUNT_SW_*`.
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const PAGE_FAULTS: u64 = 2;
    pub const CONTEXT_SWITCHES: u64 = 3;
    pub const DUMMY: u64 = 9;
}

/// `PERF_SAMPLE_*`.
pub mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    /// The bit of AArch64's VG in `sample_regs_user`. The size of a frame with SVE vectors depends on
    /// that register.
    pub const VECTOR_LENGTH_REGISTER: u64 = 1 << 46;
    /// The word before the registers of a 64-bit program.
    pub const REGS_ABI_64: u64 = 2;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// `PERF_FORMAT_*`.
pub mod read_format {
    pub const TIME_ENABLED: u64 = 1 << 0;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// `PERF_RECORD_*`.
pub mod record {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const AUX_OUTPUT_HW_ID: u32 = 21;
}

/// `PERF_RECORD_MISC_*`.
pub mod misc {
    pub const CPUMODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
}

/// `PERF_AUX_FLAG_*`.
pub mod aux {
    pub const TRUNCATED: u64 = 0x01;
    pub const OVERWRITE: u64 = 0x02;
    pub const PARTIAL: u64 = 0x04;
    pub const COLLISION: u64 = 0x08;
    pub const FORMAT_RAW: u64 = 0x0100;
}

/// Offsets in `perf_event_mmap_page`.
pub(super) mod page {
    pub const LOCK: usize = 8;
    pub const CAPABILITIES: usize = 40;
    /// `pmc_width`, `time_shift` and `time_mult` share a word.
    pub const TIME_SCALE: usize = 48;
    pub const TIME_ZERO: usize = 64;
    pub const TIME_CYCLES: usize = 80;
    pub const TIME_MASK: usize = 88;
    pub const DATA_HEAD: usize = 1024;
    pub const DATA_TAIL: usize = 1032;
    pub const AUX_HEAD: usize = 1056;
    pub const AUX_TAIL: usize = 1064;
    pub const AUX_OFFSET: usize = 1072;
    pub const AUX_SIZE: usize = 1080;

    pub const CAP_USER_TIME_ZERO: u64 = 1 << 4;
    pub const CAP_USER_TIME_SHORT: u64 = 1 << 5;
}

/// `PERF_EVENT_IOC_*`. Some encode the size of a pointer.
pub(super) mod ioctl {
    const POINTER: u32 = (size_of::<usize>() as u32) << 16;
    pub const ENABLE: u32 = 0x2400;
    pub const DISABLE: u32 = 0x2401;
    pub const RESET: u32 = 0x2403;
    pub const SET_OUTPUT: u32 = 0x2405;
    pub const SET_FILTER: u32 = 0x4000_2406 | POINTER;
    pub const ID: u32 = 0x8000_2407 | POINTER;
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_mmap_page};

    use super::*;

    #[test]
    fn the_attribute_has_the_kernels_layout() {
        assert_eq!(size_of::<Attr>(), size_of::<perf_event_attr>());
        macro_rules! same_offsets {
            ($($ours:ident $theirs:ident),*) => {$(
                assert_eq!(offset_of!(Attr, $ours), offset_of!(perf_event_attr, $theirs));
            )*};
        }
        same_offsets!(kind type_, size size, config config, sample_period __bindgen_anon_1,
            sample_type sample_type, read_format read_format, flags _bitfield_1,
            wakeup_events __bindgen_anon_2, bp_type bp_type, config1 __bindgen_anon_3,
            config2 __bindgen_anon_4, branch_sample_type branch_sample_type,
            sample_regs_user sample_regs_user, sample_stack_user sample_stack_user,
            clockid clockid, sample_regs_intr sample_regs_intr, aux_watermark aux_watermark,
            sample_max_stack sample_max_stack, aux_sample_size aux_sample_size,
            sig_data sig_data, config3 config3, config4 config4);

        macro_rules! same_bits {
            ($($ours:ident $setter:ident),*) => {$(
                let mut attr = perf_event_attr::default();
                attr.$setter(1);
                assert_eq!(attr._bitfield_1.get(0, 64), flag::$ours, stringify!($ours));
            )*};
        }
        same_bits!(DISABLED set_disabled, INHERIT set_inherit, PINNED set_pinned,
            EXCLUSIVE set_exclusive, EXCLUDE_USER set_exclude_user,
            EXCLUDE_KERNEL set_exclude_kernel, EXCLUDE_HV set_exclude_hv,
            EXCLUDE_IDLE set_exclude_idle, MMAP set_mmap, COMM set_comm, FREQ set_freq,
            INHERIT_STAT set_inherit_stat, ENABLE_ON_EXEC set_enable_on_exec, TASK set_task,
            WATERMARK set_watermark, SAMPLE_ID_ALL set_sample_id_all,
            EXCLUDE_HOST set_exclude_host, EXCLUDE_GUEST set_exclude_guest,
            EXCLUDE_CALLCHAIN_KERNEL set_exclude_callchain_kernel,
            EXCLUDE_CALLCHAIN_USER set_exclude_callchain_user, MMAP2 set_mmap2,
            COMM_EXEC set_comm_exec, USE_CLOCKID set_use_clockid,
            CONTEXT_SWITCH set_context_switch, BUILD_ID set_build_id, MMAP_DATA set_mmap_data);
    }

    #[test]
    fn the_control_page_and_ioctls_are_the_kernels() {
        macro_rules! same_offsets {
            ($($ours:ident $theirs:ident),*) => {$(
                assert_eq!(page::$ours, offset_of!(perf_event_mmap_page, $theirs));
            )*};
        }
        same_offsets!(LOCK lock, CAPABILITIES __bindgen_anon_1, TIME_SCALE pmc_width,
            TIME_ZERO time_zero, TIME_CYCLES time_cycles, TIME_MASK time_mask,
            DATA_HEAD data_head, DATA_TAIL data_tail, AUX_HEAD aux_head, AUX_TAIL aux_tail,
            AUX_OFFSET aux_offset, AUX_SIZE aux_size);
        use ioctl::*;
        assert_eq!(
            [ENABLE, DISABLE, RESET, SET_OUTPUT, SET_FILTER, ID],
            [sys::ENABLE, sys::DISABLE, sys::RESET, sys::SET_OUTPUT, sys::SET_FILTER, sys::ID]
        );
    }
}
