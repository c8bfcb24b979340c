//! Address filters.

use std::path::Path;

use coretrail_format::{Failure, Finding, FindingCode, records::CodeRange};
use coretrail_protocol::options::record::TraceOptions;

use super::{PMU, config::TraceSetup};
use crate::{
    device::kallsyms,
    kernel::Kernel,
    workload::{ObservedTarget, TargetScope},
};

/// Resolves the value of `--filter` or `--trigger`, and checks that the code exists.
pub fn locate(kernel: &dyn Kernel, flag: &str, text: &str) -> Result<CodeRange, Failure> {
    if let Some(range) = CodeRange::parse(text).filter(|range| range.image == CodeRange::KERNEL) {
        return Ok(range);
    }
    if let Some(function) = text.strip_suffix("@kernel") {
        let (offset, size) = kallsyms::find(kernel, function).ok_or_else(|| {
            let cause = format!("{flag} {text}: /proc/kallsyms gives no address for {function}");
            Failure::new(cause, "check the name, and run as root")
        })?;
        return Ok(CodeRange { image: CodeRange::KERNEL.into(), offset, size: Some(size) });
    }
    let mut range = CodeRange::parse(text).ok_or_else(|| {
        Failure::usage(
            format!("{flag} {text}: the agent does not look up function names"),
            "record from the host, or give IMAGE or 0xOFFSET/0xSIZE@IMAGE with an absolute path",
        )
    })?;
    let stat = kernel.open(&range.image).and_then(|file| file.stat());
    let size = stat.map_err(|error| Failure::file("read", range.image.as_ref(), &error))?.size;
    if range.offset >= size || range.size == Some(0) {
        let cause =
            format!("{flag} {text} is empty or lies outside the file, which has {size:#x} bytes");
        return Err(Failure::usage(cause, "give an offset in the file, not an address"));
    }
    range.size = range.size.or(Some(size - range.offset));
    Ok(range)
}

/// Returns the argument of `PERF_EVENT_IOC_SET_FILTER`, which is empty if there is no filter.
pub(super) fn expression(
    kernel: &dyn Kernel,
    config: &TraceSetup,
    target: &ObservedTarget,
    options: &TraceOptions,
) -> Result<String, Failure> {
    let mut terms = Vec::new();
    for text in &options.filters {
        let range = locate(kernel, "--filter", text)?;
        let in_kernel = range.image == CodeRange::KERNEL;
        let refuse = |why, remedy| Err(Failure::usage(format!("--filter {text}: {why}"), remedy));
        if in_kernel && !options.traces_kernel() {
            return refuse("the kernel is not traced", "add --kernel");
        } else if !in_kernel && options.all_kernel {
            return refuse("user code is not traced", "use --kernel instead of --all-kernel");
        } else if !in_kernel && target.scope == TargetScope::Cpus {
            return refuse(
                "a file has a different address in each process, so whole CPUs cannot be filtered by it",
                "name a command or use -p",
            );
        } else if range.image.contains([' ', ',', '\n']) {
            return refuse(
                "the kernel does not accept a space or a comma in the path",
                "name a link to the file",
            );
        }
        let Some(size) = range.size else {
            return refuse("the range has no size", "write 0xADDRESS/0xSIZE@kernel");
        };
        let file = if in_kernel { String::new() } else { format!("@{}", range.image) };
        // The driver gives the comparator start + size as its last address, which is inclusive.
        let size = size.saturating_sub(1).max(1);
        terms.push(format!("filter {:#x}/{size:#x}{file}", range.offset));
    }
    let most = kernel.number(&format!("{PMU}/nr_addr_filters")).unwrap_or(0);
    for config in &config.units {
        let most = config.unit.address_ranges().map_or(most, |ranges| ranges.min(most));
        if terms.len() as u64 > most {
            let cpu = config.unit.cpu;
            let given = terms.len();
            return Err(Failure::new(
                format!("CPU {cpu} can filter {most} address ranges, and {given} are given"),
                "give fewer --filter flags; a whole image takes one range",
            ));
        }
    }
    Ok(terms.join(","))
}

/// Warns of filters that an older kernel never applies. It compares the inode of the file that was
/// named with that of the file that was mapped, and overlayfs gives those two different inodes.
pub(super) fn on_overlays(kernel: &dyn Kernel, options: &TraceOptions) -> Vec<Finding> {
    let is_affected = kernel.system().version() < [6, 12, 0] && !options.filters.is_empty();
    let mounts =
        is_affected.then(|| kernel.text("/proc/self/mounts")).flatten().unwrap_or_default();
    let is_on_overlay = |path: &String| {
        let holds = |line| {
            let mut words = str::split(line, ' ').skip(1);
            let (folder, kind) = (words.next()?, words.next()?);
            Path::new(path).starts_with(folder).then_some((folder.len(), kind))
        };
        let innermost = mounts.lines().filter_map(holds).max_by_key(|&(len, _)| len);
        innermost.is_some_and(|(_, kind)| kind == "overlay")
    };
    let files = options.filters.iter().filter_map(|text| Some(CodeRange::parse(text)?.image));
    let finding = |path| {
        Finding::new(
            FindingCode::OptionUnsupported,
            format!("{path} is on overlayfs, where this kernel may never match a --filter"),
            "run a copy of the file from another file system, or leave out the filter",
        )
    };
    files.filter(is_on_overlay).map(finding).collect()
}
