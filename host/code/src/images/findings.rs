//! Reports the problems that were met while the files of images were searched for and read.

use coretrail_format::{
    Finding, FindingCode,
    text::{Size, some_of},
};

use super::{Image, Images};

impl Images {
    /// Reports the problems with the images that have been used so far.
    pub fn findings(&self) -> Vec<Finding> {
        let wrong: Vec<String> = self.list.iter().filter_map(Image::wrong_file).collect();
        let unlinked: Vec<String> = self.list.iter().filter_map(Image::unlinked).collect();
        let unread: Vec<String> = self.list.iter().flat_map(Image::unread).collect();
        let unverified: Vec<String> = self.list.iter().filter_map(Image::unverified).collect();
        let no_dwarf: Vec<String> = self.list.iter().flat_map(Image::missing_dwarf).collect();
        let servers = self.search.failed_servers();
        let mut findings = Vec::new();
        if !wrong.is_empty() {
            findings.push(Finding::new(
                FindingCode::BuildIdMismatch,
                format!("files of another build were not used: {}", some_of(wrong)),
                "pass --symfs with the folder that holds the build that was recorded",
            ));
        }
        if !unverified.is_empty() {
            findings.push(Finding::new(
                FindingCode::ImageUnverified,
                format!(
                    "files of this machine were used that may have changed since the recording: {}",
                    some_of(unverified)
                ),
                "name the recording as a file, whose time shows when it was made, or record with \
                 perf's --buildid-mmap",
            ));
        }
        if !no_dwarf.is_empty() {
            findings.push(Finding::new(
                FindingCode::DwarfMissing,
                format!(
                    "inlined functions may be missing, because these debug files were not found \
                     or are from another build: {}",
                    some_of(no_dwarf)
                ),
                "pass --symfs with the folder that holds the build's .dwo, .dwp or dwz files",
            ));
        }
        if !servers.is_empty() {
            findings.push(Finding::new(
                FindingCode::DebuginfodFailed,
                format!(
                    "names or code may be missing, because debuginfod failed: {}",
                    some_of(servers)
                ),
                "correct DEBUGINFOD_URLS, raise DEBUGINFOD_TIMEOUT, or pass the files with --symfs",
            ));
        }
        if !unlinked.is_empty() {
            findings.push(Finding::new(
                FindingCode::ModuleUnlinked,
                format!("trace is lost at calls that leave a module: {}", some_of(unlinked)),
                "pass --kallsyms with the device's /proc/kallsyms from the same boot",
            ));
        }
        if !unread.is_empty() {
            findings.push(Finding::new(
                FindingCode::ImageUnreadable,
                format!("code, names or lines may be missing: {}", some_of(unread)),
                "if the file is not damaged, pass --symfs with a copy that is not compressed \
                 (xz -d, objcopy --decompress-debug-sections)",
            ));
        }
        if self.text_dropped > 0 {
            let kept = Size(self.text_kept as u64);
            let dropped = Size(self.text_dropped);
            findings.push(Finding::new(
                FindingCode::SymbolsDropped,
                format!(
                    "only {kept} of kallsyms and JIT maps could be kept; the other {dropped} were dropped"
                ),
                "if the input is not damaged, record fewer processes or for less time",
            ));
        }
        findings
    }
}
