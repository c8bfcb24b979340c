//! Finds the processes of an Android app.

use std::time::Duration;

use coretrail_format::Failure;

use crate::{device::access::AS_ROOT, kernel::Kernel};

/// The app's processes, its `package:service` ones included. It is started if it has none.
pub fn app_processes(kernel: &dyn Kernel, package: &str) -> Result<Vec<u32>, Failure> {
    if !kernel.is_android() {
        let cause = "--app names an Android package, and this device does not run Android";
        return Err(Failure::usage(cause, "use -p PID, or give a command after --"));
    }
    let mut pids = running(kernel, package);
    if pids.is_empty() {
        let launcher = "android.intent.category.LAUNCHER";
        let launch = kernel.run(&["/system/bin/monkey", "-p", package, "-c", launcher, "1"]);
        for _ in 0..if launch.is_ok() { 1000 } else { 0 } {
            pids = running(kernel, package);
            if !pids.is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    if pids.is_empty() {
        return Err(Failure::new(
            format!("{package} is not running, and could not be started"),
            format!(
                "check the name with adb shell pm list packages, start it by hand, or {AS_ROOT}"
            ),
        ));
    }
    Ok(pids)
}

fn running(kernel: &dyn Kernel, package: &str) -> Vec<u32> {
    let belongs = |pid: &u32| {
        let cmdline = kernel.text(&format!("/proc/{pid}/cmdline")).unwrap_or_default();
        cmdline.split(['\0', ':']).next() == Some(package)
    };
    kernel.list("/proc").iter().filter_map(|name| name.parse().ok()).filter(belongs).collect()
}
