//! Finds the host's copies of the device's files.

mod companions;
mod debuginfod;
mod index;

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
    sync::OnceLock,
};

use coretrail_format::text::hex;

pub(super) use companions::CompanionSearch;
use debuginfod::Artifact;
pub use debuginfod::Debuginfod;
use index::FolderIndex;

use super::archive;
use crate::{
    bytes::{
        Bytes,
        compression::{Codec, UnpackError},
    },
    elf::{Binary, ElfMachine, same_build_id},
};

/// The path of the kernel's own image, as perf names it.
pub const KERNEL_IMAGE: &str = "[kernel.kallsyms]";

/// Where to look for binaries that an input does not hold.
#[derive(Clone, Debug, Default)]
pub struct ImageSearch {
    /// The places that the user named: copies of the device's file tree, folders of binaries,
    /// build-ID folders, or single files.
    pub symfs: Vec<PathBuf>,
    /// The kernel's ELF file.
    pub vmlinux: Option<PathBuf>,
    /// The folder in which files pulled from devices are looked for and saved. Without one, nothing
    /// is written.
    pub cache: Option<PathBuf>,
    /// The folders of other tools that contain a `.build-id` folder.
    pub debug_folders: Vec<PathBuf>,
    /// The architecture that the code ran on. It is set once the input has been read.
    pub machine: OnceLock<ElfMachine>,
    /// The servers to ask for what the host does not have.
    pub debuginfod: Option<Debuginfod>,
    /// How many threads may unpack an image that the input holds. 0 counts as 1.
    pub jobs: usize,
    index: OnceLock<FolderIndex>,
}

#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<Binary>,
    /// The first file that had the right name, but another build ID or architecture.
    pub wrong: Option<Binary>,
    /// The first file that had the right name but could not be unpacked, with the reason.
    pub unread: Option<String>,
}

impl ImageSearch {
    /// Creates a search that looks in `symfs`, then in perf's build-ID cache, and then in the
    /// system's debug folder.
    pub fn new(symfs: Vec<PathBuf>, perf_cache: Option<PathBuf>) -> Self {
        let debug_folders = perf_cache.into_iter().chain(["/usr/lib/debug".into()]).collect();
        Self { symfs, debug_folders, ..Self::default() }
    }

    /// Finds a file that has no build ID to check, by its path or its name under the `symfs`
    /// folders.
    pub fn file(&self, path: &str) -> Option<Bytes> {
        self.by_path(path).iter().find_map(|candidate| Bytes::map(candidate).ok())
    }

    /// Finds a file that `perf record` saved under a build ID, such as `kallsyms`.
    pub fn saved(&self, build_id: &[u8], name: &str) -> Option<Bytes> {
        self.by_build_id(build_id).find_map(|entry| Bytes::map(&entry.join(name)).ok())
    }

    /// Writes a file into the cache, if there is one. Its name there depends only on the build ID.
    pub(super) fn keep(&self, build_id: &[u8], bytes: &[u8]) -> io::Result<()> {
        self.keep_as(build_id, "", bytes)
    }

    fn keep_as(&self, build_id: &[u8], extension: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.cache.as_ref().and_then(|cache| build_id_entry(cache, build_id));
        let path = path.map(|path| path.with_extension(extension));
        let Some((path, folder)) = path.as_ref().and_then(|path| Some((path, path.parent()?)))
        else {
            return Ok(());
        };
        fs::create_dir_all(folder)?;
        let partial = path.with_extension(format!("{}.part", std::process::id()));
        let written = fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path));
        written.inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    /// Finds the files of the image at `path`, and their debug files.
    pub(super) fn find(&self, path: &str, build_id: &[u8], embedded: Option<&Binary>) -> Found {
        let build_id = embedded.map_or(build_id, |binary| &binary.build_id);
        let path = path.strip_suffix(" (deleted)").unwrap_or(path);
        let names = file_names(path);
        let mut found = Found::default();

        let mut named: Vec<PathBuf> = names.iter().flat_map(|name| self.by_path(name)).collect();
        if path.starts_with(KERNEL_IMAGE) {
            named.splice(0..0, self.vmlinux.clone());
        }
        named.iter().for_each(|file| found.offer_file(file, build_id));
        if let Some((archive, name)) = archive::split(path)
            && let Some(member) = self.file(archive).and_then(|zip| archive::member(&zip, name))
            && let Some(binary) = Binary::parse(member, path.into())
        {
            found.offer(binary, build_id);
        }
        if build_id.is_empty() {
            let is_foreign = |file: &mut Binary| {
                self.machine.get().is_some_and(|own| own.family() != file.machine.family())
            };
            found.wrong = found.files.extract_if(.., is_foreign).reduce(|first, _| first);
            // Without a build ID, nothing shows that a second file is from the same build.
            found.files.retain(|file| embedded.is_none_or(|own| own.segments == file.segments));
            found.files.truncate(1);
            // The file that was found may have a build ID itself, which leads to its debug files.
            if let Some(id) = found.files.first().map(|file| file.build_id.clone()) {
                found.files.extend(self.build_id_files(&id).filter_map(|it| open_build(&it, &id)));
            }
        } else {
            self.find_proven(path, &names, build_id, embedded.is_none(), &mut found);
        }
        if let Some(binary) = found.files.first().or(embedded)
            && let Some(debug) = self.linked_file(path, binary)
        {
            found.files.push(debug);
        }
        found
    }

    /// Looks in the places where only a build ID can show that a file is the right one.
    fn find_proven(
        &self,
        path: &str,
        names: &[String],
        id: &[u8],
        needed: bool,
        found: &mut Found,
    ) {
        found.files.extend(self.build_id_files(id).filter_map(|file| open_build(&file, id)));
        if cfg!(unix)
            && path.starts_with('/')
            && let Some(file) = open(path.as_ref())
            && (needed || same_build_id(&file.build_id, id))
        {
            found.offer(file, id);
        }
        if found.files.is_empty() {
            for name in names.iter().filter_map(|name| Path::new(name).file_name()) {
                self.index().named(name).for_each(|file| found.offer_file(file, id));
            }
        }
    }

    /// Finds the files under the `symfs` folders that have a build ID, whatever their names.
    pub(super) fn find_renamed(&self, build_id: &[u8]) -> Vec<Binary> {
        self.index().with_build_id(build_id).filter_map(open).collect()
    }

    /// Asks the debuginfod servers for the file that holds the code of a build.
    pub(super) fn download_code(&self, build_id: &[u8]) -> Option<Binary> {
        self.download(build_id, Artifact::Executable)
    }

    /// Asks the debuginfod servers for the symbols and the DWARF of a build.
    pub(super) fn download_debug_file(&self, build_id: &[u8]) -> Option<Binary> {
        self.download(build_id, Artifact::DebugInfo)
    }

    /// Describes each debuginfod server that failed.
    pub(super) fn failed_servers(&self) -> Vec<String> {
        self.debuginfod.iter().flat_map(Debuginfod::failures).collect()
    }

    fn download(&self, build_id: &[u8], artifact: Artifact) -> Option<Binary> {
        let id = unpadded(build_id).next()?;
        let file = self.debuginfod.as_ref()?.download(id, artifact)?;
        // If the cache cannot be written, the file is simply downloaded again next time.
        let extension = if artifact == Artifact::DebugInfo { "debug" } else { "" };
        let _ = self.keep_as(id, extension, &file.bytes);
        Some(file)
    }

    /// Finds the debug file that the `.gnu_debuglink` section of `binary` names.
    fn linked_file(&self, path: &str, binary: &Binary) -> Option<Binary> {
        let (name, crc) = binary.debug_link()?;
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let on_device = [
            format!("{folder}/{name}"),
            format!("{folder}/.debug/{name}"),
            format!("/usr/lib/debug{folder}/{name}"),
        ];
        let here =
            binary.path.parent().into_iter().flat_map(|here| [here.into(), here.join(".debug")]);
        let mut candidates: Vec<PathBuf> =
            here.filter_map(|here: PathBuf| under(&here, &name)).collect();
        candidates.extend(on_device.iter().flat_map(|path| self.by_path(path)));
        candidates.extend(under("/usr/lib/debug".as_ref(), &on_device[0]));
        candidates.iter().filter(|file| **file != binary.path).filter_map(|file| open(file)).find(
            |file| match binary.build_id.is_empty() {
                true => crc32fast::hash(&file.bytes) == crc,
                false => same_build_id(&file.build_id, &binary.build_id),
            },
        )
    }

    fn by_path(&self, path: &str) -> Vec<PathBuf> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let mut candidates = Vec::new();
        for root in &self.symfs {
            candidates.extend([path, name].into_iter().filter_map(|path| under(root, path)));
            candidates.extend(root.ends_with(name).then(|| root.clone()));
        }
        candidates.dedup();
        candidates
    }

    fn by_build_id(&self, build_id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let symfs = self.symfs.iter().flat_map(|root| [root.clone(), root.join("usr/lib/debug")]);
        let roots = symfs.chain(self.cache.clone()).chain(self.debug_folders.iter().cloned());
        let entries =
            move |root: PathBuf| unpadded(build_id).filter_map(move |id| build_id_entry(&root, id));
        roots.flat_map(entries)
    }

    /// Lists the places where a file is kept under its build ID, after the files that the user
    /// named one by one.
    fn build_id_files(&self, build_id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let files = self.by_build_id(build_id).flat_map(|entry| {
            let inside = ["elf", "debug", "vdso"].map(|name| entry.join(name));
            [entry.with_extension("debug"), entry].into_iter().chain(inside)
        });
        self.symfs.iter().cloned().chain(files)
    }

    fn index(&self) -> &FolderIndex {
        self.index.get_or_init(|| FolderIndex::of(&self.symfs))
    }
}

impl Found {
    fn offer_file(&mut self, path: &Path, build_id: &[u8]) {
        match try_open(path) {
            Ok(file) => file.into_iter().for_each(|file| self.offer(file, build_id)),
            Err(why) => _ = self.unread.get_or_insert(format!("{} {why}", path.display())),
        }
    }

    fn offer(&mut self, file: Binary, build_id: &[u8]) {
        if build_id.is_empty() || same_build_id(&file.build_id, build_id) {
            self.files.push(file);
        } else {
            self.wrong.get_or_insert(file);
        }
    }
}

/// Lists the names that the file of an image may have on the host.
fn file_names(path: &str) -> Vec<String> {
    let bracketed = path.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let module = [".xz", ".zst", ".gz"].iter().find_map(|packed| path.strip_suffix(packed));
    match bracketed {
        _ if path.starts_with(KERNEL_IMAGE) => vec!["vmlinux".into()],
        Some("vdso") => vec![path.into(), "vdso.so".into()],
        Some(module) => {
            let mut names =
                vec![format!("{module}.ko"), format!("{}.ko", module.replace('_', "-"))];
            names.dedup();
            names
        }
        None => [path].into_iter().chain(module).map(String::from).collect(),
    }
}

/// Joins a device's `path` to `root`. Returns `None` if the result would be outside `root`.
fn under(root: &Path, path: &str) -> Option<PathBuf> {
    let relative = Path::new(path.trim_start_matches('/'));
    let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    relative.components().all(inside).then(|| root.join(relative))
}

fn build_id_entry(root: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1).filter(|(_, rest)| !rest.is_empty())?;
    Some(root.join(".build-id").join(hex(first)).join(hex(rest)))
}

/// Lists the IDs that `build_id` may stand for, shortest first. A recorder may have padded it.
fn unpadded(build_id: &[u8]) -> impl Iterator<Item = &[u8]> {
    let shorter = [8, 16].into_iter().filter_map(|len| {
        let (id, padding) = build_id.split_at_checked(len)?;
        (!padding.is_empty() && padding.iter().all(|&byte| byte == 0)).then_some(id)
    });
    shorter.chain([build_id])
}

fn open_build(path: &Path, build_id: &[u8]) -> Option<Binary> {
    open(path).filter(|file| same_build_id(&file.build_id, build_id))
}

fn open(path: &Path) -> Option<Binary> {
    try_open(path).ok()?
}

fn try_open(path: &Path) -> Result<Option<Binary>, UnpackError> {
    let Ok(bytes) = Bytes::map(path) else { return Ok(None) };
    // Linux distributions ship kernel modules compressed.
    let is_module = path.file_stem().is_some_and(|stem| stem.as_encoded_bytes().ends_with(b".ko"));
    let bytes = match Codec::of(&bytes).filter(|_| is_module) {
        Some(codec) => codec.unpack_image(&bytes)?.into(),
        None => bytes,
    };
    Ok(Binary::parse(bytes, path.into()))
}
