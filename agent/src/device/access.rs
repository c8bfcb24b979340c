//! Explains why the kernel refuses an event or a ring, and what the user can do about it.

use std::{io, time::Duration};

use coretrail_format::{Failure, text::Size};

use crate::kernel::{Attr, Journal, Kernel, abi::flag, tasks::status_number};

pub const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
pub const MAX_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
pub const MLOCK_KB: &str = "/proc/sys/kernel/perf_event_mlock_kb";
pub const PERF_HARDEN: &str = "security.perf_harden";
pub const AS_ROOT: &str = "run as root (from the host, add --root)";

pub fn paranoid(kernel: &dyn Kernel) -> i64 {
    kernel.signed(PARANOID).unwrap_or(2)
}

/// Whether SELinux is enforcing, or `None` if the device has no SELinux.
pub fn selinux_enforcing(kernel: &dyn Kernel) -> Option<bool> {
    // Policy may hide the file, which only an enforcing policy can do.
    let enforce = kernel.number("/sys/fs/selinux/enforce").map(|value| value != 0);
    enforce.or_else(|| kernel.is_android().then_some(true))
}

/// How many bytes of rings this user may lock; `None` if there is no limit.
pub fn lock_budget(kernel: &dyn Kernel) -> Option<u64> {
    if kernel.system().uid == 0 || paranoid(kernel) < 0 {
        return None;
    }
    let per_cpu = kernel.number(MLOCK_KB).unwrap_or(516) << 10;
    Some(kernel.system().memlock? + per_cpu * super::online_cpus(kernel).len() as u64)
}

/// Lets an Android shell use perf events until `journal` is dropped. Elsewhere it does nothing.
pub fn lift_perf_harden(kernel: &dyn Kernel, journal: &mut Journal<'_>) {
    let hardened = kernel.system().uid != 0 && paranoid(kernel) > 2;
    if !hardened || !kernel.is_android() {
        return;
    }
    // init copies this property to the kernel when the next one changes. Its default allows only
    // rings that hold a few copies of a stack.
    let _ = journal.set("debug.perf_event_mlock_kb", "16388");
    // init acts only on 0 and 1, so a property that was unset has to be put back as 1.
    if journal.set_with_undo(PERF_HARDEN, "0", "1").is_ok() {
        // init changes the sysctl a little later.
        for _ in (0..200).take_while(|_| paranoid(kernel) > 2) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// Returns the remedy for a limit that `change` lifts. On Android, only root could make that change.
pub fn change_or_root(kernel: &dyn Kernel, change: &str) -> String {
    match kernel.is_android() {
        true => "only a rooted device allows more; add --root there".into(),
        false => format!("{change}, or {AS_ROOT}"),
    }
}

/// Lets root see kernel addresses until `journal` is dropped. Level 2 hides them everywhere, and
/// level 0 hashes those in `/proc/vmallocinfo`.
pub fn show_kernel_addresses(kernel: &dyn Kernel, journal: &mut Journal<'_>) {
    const KPTR_RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";
    if kernel.system().uid == 0 && kernel.number(KPTR_RESTRICT).is_some_and(|level| level != 1) {
        // If this fails, the hidden addresses are reported.
        let _ = journal.set(KPTR_RESTRICT, "1");
    }
}

/// Explains a failed `perf_event_open` of `what`, for the errors that any event can get.
pub fn open_failure(
    kernel: &dyn Kernel,
    what: &str,
    attr: &Attr,
    pid: i32,
    error: &io::Error,
) -> Failure {
    let (why, remedy) = match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => denial(kernel, attr, pid),
        libc::ENOSYS => (
            "this kernel has no perf events".into(),
            "use a kernel built with CONFIG_PERF_EVENTS".into(),
        ),
        libc::ESRCH => (format!("thread {pid} has exited"), "name one that is running".into()),
        libc::EMFILE | libc::ENFILE => (
            "too many files are open; it takes one for each thread, CPU and event".into(),
            "raise the limit with ulimit -n, or observe CPUs with -a".into(),
        ),
        _ => (error.to_string(), "run coretrail doctor to see what this device can do".into()),
    };
    Failure::new(format!("cannot open {what}: {why}"), remedy)
}

fn denial(kernel: &dyn Kernel, attr: &Attr, pid: i32) -> (String, String) {
    let level = paranoid(kernel);
    let root = kernel.system().uid == 0;
    let (needed, purpose) = match pid {
        -1 => (0, "observing whole CPUs"),
        _ if !attr.has(flag::EXCLUDE_KERNEL) => (1, "observing the kernel"),
        _ => (2, "any use without root"),
    };
    let owner = status_number(kernel, pid as u32, "Uid");
    if !root && level > needed {
        let lift = match kernel.is_android() {
            true if needed > 0 => format!("adb shell setprop {PERF_HARDEN} 0, or "),
            true => String::new(),
            false => format!("sudo sysctl kernel.perf_event_paranoid={needed}, or "),
        };
        let why = format!("perf_event_paranoid is {level}, and {purpose} needs {needed} or less");
        (why, lift + AS_ROOT)
    } else if !root && owner.is_some_and(|owner| owner != kernel.system().uid) {
        let app = if kernel.is_android() {
            "for an app, use --app from the host; otherwise "
        } else {
            ""
        };
        (format!("thread {pid} belongs to another user"), format!("{app}{AS_ROOT}"))
    } else if selinux_enforcing(kernel) == Some(true) {
        let remedy = if root { "setenforce 0, while you record" } else { AS_ROOT };
        (
            format!("SELinux denies it (perf_event_paranoid is {level}, which allows it)"),
            remedy.into(),
        )
    } else {
        let why = "permission denied, by a seccomp filter or because a capability is missing";
        (why.into(), "run outside the container, or grant it CAP_PERFMON".into())
    }
}

/// Explains a failure to map a ring of `bytes`.
pub fn map_failure(kernel: &dyn Kernel, bytes: usize, error: &io::Error) -> Failure {
    let size = Size(bytes as u64);
    if error.raw_os_error() != Some(libc::EPERM) {
        let cause = format!("cannot map a ring of {size}: {error}");
        return Failure::new(cause, "free some memory, or observe fewer CPUs");
    }
    let budget =
        lock_budget(kernel).map(|bytes| format!(" of {}", Size(bytes))).unwrap_or_default();
    Failure::new(
        format!("cannot map a ring of {size}: this user's locked-memory budget{budget} is used up"),
        change_or_root(kernel, &format!("raise ulimit -l or {MLOCK_KB}")),
    )
}

/// Explains a setting that could not be changed.
pub fn cannot_set(kernel: &dyn Kernel, path: &str, error: &io::Error) -> Failure {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied if kernel.system().uid != 0 => AS_ROOT,
        io::ErrorKind::PermissionDenied => "if SELinux is enforcing, setenforce 0 while you record",
        _ => "see dmesg on the device, and run coretrail doctor",
    };
    Failure::new(format!("cannot write to {path}: {error}"), remedy)
}
