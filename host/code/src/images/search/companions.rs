//! Finds the further files that an image's DWARF refers to.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Artifact, ImageSearch, open};
use crate::{elf::Binary, symbols::DwarfFiles};

/// The search for the companions of one file that holds DWARF.
pub(in crate::images) struct CompanionSearch {
    pub search: Arc<ImageSearch>,
    /// The image's path on the device.
    pub image: String,
    /// The paths of the image's files, beginning with the one that holds the DWARF.
    pub files: Vec<PathBuf>,
}

impl CompanionSearch {
    /// Lists the places where a file may be that had `path` on the machine that built it.
    fn places(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let name = path.file_name().unwrap_or_default();
        // A relative path starts from the real file, and not from its link in `.build-id`.
        let real = self.files.iter().filter_map(|file| file.canonicalize().ok());
        let folders = real.chain(self.files.iter().cloned());
        let folders = folders.filter_map(|file| file.parent().map(PathBuf::from));
        let beside = folders.flat_map(move |folder| [folder.join(path), folder.join(name)]);
        let deeper = std::iter::once(name).flat_map(|name| self.search.index().named(name));
        beside.chain(self.search.by_path(&path.to_string_lossy())).chain(deeper.map(PathBuf::from))
    }
}

impl DwarfFiles for CompanionSearch {
    fn supplementary(&self, path: &str, id: &[u8]) -> Option<Binary> {
        let search = &self.search;
        let renamed = std::iter::once(id).flat_map(|id| search.index().with_build_id(id));
        let places = search.build_id_files(id).chain(self.places(path.as_ref()));
        let mut files = places.chain(renamed.map(PathBuf::from)).filter_map(|path| open(&path));
        files
            .find(|file| file.is_supplementary(id))
            .or_else(|| search.download(id, Artifact::DebugInfo))
    }

    fn packages(&self) -> Vec<Binary> {
        let with_suffix = |path: &Path| PathBuf::from(format!("{}.dwp", path.display()));
        let own = with_suffix(self.image.as_ref());
        let beside = self.files.iter().flat_map(|it| [with_suffix(it), it.with_extension("dwp")]);
        let mut places: Vec<PathBuf> = beside.chain(self.places(&own)).collect();
        places.sort();
        places.dedup();
        places.iter().filter_map(|path| open(path)).collect()
    }

    fn split_files<'a>(&'a self, path: &'a Path) -> Box<dyn Iterator<Item = Binary> + 'a> {
        Box::new(self.places(path).filter_map(|path| open(&path)))
    }
}
