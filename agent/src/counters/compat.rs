//! Opens events on old kernels, by giving up what they do not know.

use std::io;

use coretrail_format::{Finding, FindingCode};

use crate::kernel::{
    Attr, Kernel, PerfEvent,
    abi::{flag, read_format, sample},
};

struct AttrFeature {
    /// Names the feature and the kernel that introduced it, and says what is lost without it.
    loss: &'static str,
    remove: fn(&mut Attr),
    /// Whether its absence alone casts doubt on a result.
    matters: bool,
}

/// The features, newest first. An event without any of them works on Linux 2.6.32.
const FEATURES: [AttrFeature; 7] = [
    AttrFeature {
        matters: false,
        loss: "the register VG (6.1): a frame that holds SVE vectors may end its stack",
        remove: |attr| attr.sample_regs_user &= !sample::VECTOR_LENGTH_REGISTER,
    },
    AttrFeature {
        matters: false,
        loss: "PERF_FORMAT_LOST (6.0): samples lost at the very end go uncounted",
        remove: |attr| attr.read_format &= !read_format::LOST,
    },
    AttrFeature {
        matters: true,
        loss: "stack copies (3.7, on AArch64 3.18): stacks come from frame pointers",
        remove: |attr| {
            attr.sample_type &= !sample::STACK_USER;
            attr.sample_stack_user = 0;
            attr.set(flag::EXCLUDE_CALLCHAIN_USER, false);
        },
    },
    AttrFeature {
        matters: true,
        loss: "user registers (3.7, on AArch64 3.18): the caller of a leaf function may be missing",
        remove: |attr| {
            attr.sample_type &= !sample::REGS_USER;
            attr.sample_regs_user = 0;
        },
    },
    AttrFeature {
        matters: false,
        loss: "exclude_callchain_kernel (3.7): the kernel may walk its own stack needlessly",
        remove: |attr| attr.set(flag::EXCLUDE_CALLCHAIN_KERNEL, false),
    },
    AttrFeature {
        matters: true,
        loss: "the modifiers G and H (3.2): host and guests are counted together",
        remove: |attr| attr.set(flag::EXCLUDE_HOST | flag::EXCLUDE_GUEST, false),
    },
    AttrFeature {
        matters: true,
        loss: "the modifier p (2.6.35, and only some PMUs): samples may skid",
        remove: |attr| attr.set(3 << flag::PRECISE_IP_SHIFT, false),
    },
];

/// Remembers the features that were given up.
#[derive(Debug, Default)]
pub struct Compat {
    dropped: [bool; FEATURES.len()],
}

impl Compat {
    /// Opens `attr`, removing its newest features one at a time until the kernel takes it. If
    /// that never happens, `attr` stays as it was.
    pub fn open(
        &mut self,
        kernel: &dyn Kernel,
        attr: &mut Attr,
        pid: i32,
        cpu: i32,
    ) -> io::Result<Box<dyn PerfEvent>> {
        let without = |dropped: &[bool]| {
            let mut reduced = *attr;
            FEATURES.iter().zip(dropped).filter(|f| *f.1).for_each(|f| (f.0.remove)(&mut reduced));
            reduced
        };
        let open = |dropped: &[bool]| kernel.open_event(&without(dropped), pid, cpu, None);
        let mut dropped = [false; FEATURES.len()];
        let mut outcome = open(&dropped);
        for index in 0..FEATURES.len() {
            let code = outcome.as_ref().err().and_then(io::Error::raw_os_error);
            if !matches!(code, Some(libc::EINVAL | libc::E2BIG | libc::EOPNOTSUPP)) {
                break;
            }
            let before = without(&dropped);
            dropped[index] = true;
            dropped[index] = without(&dropped) != before;
            if dropped[index] {
                outcome = open(&dropped);
            }
        }
        let mut event = outcome?;
        // The feature that was removed last may have been the only obstacle, so try to restore the
        // others.
        for index in (0..dropped.iter().rposition(|&gone| gone).unwrap_or(0)).rev() {
            let mut fewer = dropped;
            if std::mem::take(&mut fewer[index])
                && let Ok(better) = open(&fewer)
            {
                event = better;
                dropped = fewer;
            }
        }
        *attr = without(&dropped);
        self.dropped.iter_mut().zip(dropped).for_each(|(ever, now)| *ever |= now);
        Ok(event)
    }

    /// Describes the features that were given up, for `-v`.
    pub fn losses(&self) -> Vec<&'static str> {
        FEATURES.iter().zip(self.dropped).filter(|f| f.1).map(|f| f.0.loss).collect()
    }

    pub fn finding(&self) -> Option<Finding> {
        FEATURES.iter().zip(self.dropped).any(|(feature, gone)| gone && feature.matters).then(
            || {
                let message = format!("the kernel refused {}", self.losses().join("; "));
                Finding::new(
                    FindingCode::FeatureDropped,
                    message,
                    "use a newer kernel if you need these",
                )
            },
        )
    }
}
