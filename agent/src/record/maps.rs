//! The threads and maps that exist before recording begins, from `/proc`.

use coretrail_format::records::Map;

use crate::kernel::{
    FieldReader, Kernel, LineReader, RawRecord, abi::record, tasks::process_folder,
};

/// An executable mapping, as the kernel describes it.
#[derive(Clone)]
pub struct ExecMapping {
    pub time: u64,
    pub pid: u32,
    pub start: u64,
    pub len: u64,
    pub file_offset: u64,
    /// The file's inode, or 0 if it is unknown.
    pub inode: u64,
    pub path: String,
    pub is_writable: bool,
    pub is_shared: bool,
}

impl ExecMapping {
    /// Reads `PERF_RECORD_MMAP2`, or the older `PERF_RECORD_MMAP`, which has no inode and no flags.
    pub fn from_record(raw: RawRecord<'_>, time: u64) -> Self {
        let mut fields = FieldReader(raw.body);
        let [pid, _tid] = [(); 2].map(|()| fields.u32());
        let [start, len, file_offset] = [(); 3].map(|()| fields.u64());
        let mut extra = FieldReader(fields.bytes(if raw.kind == record::MMAP2 { 32 } else { 0 }));
        let [_device, inode, _generation] = [(); 3].map(|()| extra.u64());
        let is_writable = extra.u32() & libc::PROT_WRITE as u32 != 0;
        let is_shared = extra.u32() & libc::MAP_SHARED as u32 != 0;
        Self {
            time,
            pid,
            start,
            len,
            file_offset,
            inode,
            path: fields.text(),
            is_writable,
            is_shared,
        }
    }

    /// Returns the record that maps `image` here, from `file_offset`.
    pub fn record(&self, image: u32, file_offset: u64) -> Map {
        let Self { time, pid, start, len, .. } = *self;
        Map { time, pid, start, len, file_offset, image }
    }
}

/// Calls `each` with every executable mapping of `pid`. Returns false if the mappings cannot be
/// read.
pub fn mappings(kernel: &dyn Kernel, pid: u32, each: &mut dyn FnMut(ExecMapping)) -> bool {
    read(kernel, pid, 'x', each)
}

/// Lists the readable mappings of files in `pid`, executable or not, in address order.
pub fn file_mappings(kernel: &dyn Kernel, pid: u32) -> Vec<ExecMapping> {
    let mut files = Vec::new();
    read(kernel, pid, 'r', &mut |mapping| files.extend((mapping.inode != 0).then_some(mapping)));
    files
}

fn read(
    kernel: &dyn Kernel,
    pid: u32,
    permission: char,
    each: &mut dyn FnMut(ExecMapping),
) -> bool {
    let Ok(file) = kernel.open(&format!("{}/maps", process_folder(kernel, pid))) else {
        return false;
    };
    let mut lines = LineReader::new(file);
    while let Some(line) = lines.next_line() {
        parse(pid, permission, line).into_iter().for_each(&mut *each);
    }
    true
}

fn parse(pid: u32, permission: char, line: &str) -> Option<ExecMapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let permissions = fields.next().filter(|permissions| permissions.contains(permission))?;
    let start = hex(start)?;
    let end = hex(end)?;
    let file_offset = hex(fields.next()?)?;
    let inode = fields.nth(1)?.parse().ok()?;
    let path = Some(fields.next().unwrap_or("").trim_start()).filter(|path| !path.is_empty());
    let path = path.unwrap_or("//anon").into();
    Some(ExecMapping {
        time: 0,
        pid,
        start,
        len: end.checked_sub(start)?,
        file_offset,
        inode,
        path,
        is_writable: permissions.contains('w'),
        is_shared: permissions.contains('s'),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_mappings_are_read() {
        let line = "7f10-7f30 r-xp 00002000 fe:01 77      /data/my app/lib.so (deleted)";
        let map = parse(1, 'x', line).unwrap();
        assert_eq!((map.start, map.len, map.file_offset, map.inode), (0x7f10, 0x20, 0x2000, 77));
        assert_eq!(map.path, "/data/my app/lib.so (deleted)");
        assert_eq!(parse(1, 'x', "1000-2000 rwxp 00000000 00:00 0").unwrap().path, "//anon");
        assert!(parse(1, 'x', "1000-2000 rw-p 00000000 00:00 0 [heap]").is_none());
    }
}
