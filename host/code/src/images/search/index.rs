//! Indexes the files under the `--symfs` folders, by name and by build ID.

use std::{
    collections::VecDeque,
    ffi::{OsStr, OsString},
    fs::{self, DirEntry, File},
    io::Read,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use rustc_hash::FxHashMap;

use super::open;
use crate::elf::same_build_id;

/// The most entries that are indexed. Entries at a smaller depth are indexed first.
const MAX_INDEXED: usize = 200_000;

/// These folders of the host hold no binaries, and reading their files can have side effects.
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone, Debug, Default)]
pub(super) struct FolderIndex {
    files: Vec<PathBuf>,
    by_name: FxHashMap<OsString, Vec<usize>>,
    /// The build ID of each ELF file. This has to open every file, so it waits until it is needed.
    build_ids: OnceLock<Vec<(Vec<u8>, usize)>>,
}

impl FolderIndex {
    pub fn of(roots: &[PathBuf]) -> Self {
        let mut index = Self::default();
        let mut folders: VecDeque<PathBuf> = roots.iter().cloned().collect();
        let mut room = MAX_INDEXED;
        while let Some(folder) = folders.pop_front().filter(|_| room > 0) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let mut entries: Vec<DirEntry> = entries.take(room).collect();
            // The order of a folder's entries differs between file systems, and results must not.
            entries.sort_by_cached_key(DirEntry::file_name);
            room -= entries.len();
            for entry in entries {
                let path = entry.path();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    index.by_name.entry(entry.file_name()).or_default().push(index.files.len());
                    index.files.push(path);
                } else if !KERNEL_FOLDERS.iter().any(|folder| path == Path::new(folder)) {
                    folders.push_back(path);
                }
            }
        }
        index
    }

    pub fn named(&self, name: &OsStr) -> impl Iterator<Item = &Path> + use<'_> {
        self.by_name.get(name).into_iter().flatten().map(|&at| &*self.files[at])
    }

    pub fn with_build_id(&self, wanted: &[u8]) -> impl Iterator<Item = &Path> {
        let all = self.build_ids.get_or_init(|| {
            let elf = self.files.iter().enumerate().filter(|(_, path)| is_elf(path));
            elf.filter_map(|(at, path)| Some((open(path)?.build_id, at))).collect()
        });
        all.iter().filter(|(id, _)| same_build_id(id, wanted)).map(|&(_, at)| &*self.files[at])
    }
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
