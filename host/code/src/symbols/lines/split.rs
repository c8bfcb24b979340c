//! Loads the DWARF that is kept outside a binary: the supplementary file of `dwz`, and the `.dwo`
//! and `.dwp` files of split DWARF.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, DwarfSections, Reader, SectionId};

use super::section::{DwarfReader, endian, reader};
use crate::{bytes::Bytes, elf::Binary};

/// Finds the files that DWARF refers to.
pub(crate) trait DwarfFiles: Send {
    /// Returns the supplementary file that has this ID, and that was written to `path`.
    fn supplementary(&self, path: &str, id: &[u8]) -> Option<Binary>;
    /// Returns the `.dwp` files that may belong to the image.
    fn packages(&self) -> Vec<Binary>;
    /// Lists the files that may be the `.dwo` file which the compiler wrote to `path`.
    fn split_files<'a>(&'a self, path: &'a Path) -> Box<dyn Iterator<Item = Binary> + 'a>;
}

pub(super) struct OutsideDwarf {
    files: Box<dyn DwarfFiles>,
    packages: Option<Vec<DwarfPackage<DwarfReader>>>,
    /// The paths of the files that were needed and not found.
    pub missing: BTreeSet<String>,
}

impl OutsideDwarf {
    pub fn new(files: Box<dyn DwarfFiles>) -> Self {
        Self { files, packages: None, missing: BTreeSet::new() }
    }

    /// Returns the supplementary DWARF of `binary`, if it has any.
    pub fn supplementary(&mut self, binary: &Binary) -> Option<DwarfSections<Bytes>> {
        let (path, id) = binary.supplementary_link()?;
        let Some(file) = self.files.supplementary(&path, &id) else {
            self.missing.insert(path);
            return None;
        };
        let elf = file.elf()?;
        let bytes = |id: SectionId| file.section(&elf, id.name()).map(|(_, bytes)| bytes);
        DwarfSections::load(|id| Ok::<_, ()>(bytes(id).unwrap_or_default())).ok()
    }

    /// Returns the rest of a unit, of which the binary holds only the skeleton.
    pub fn unit(&mut self, load: &SplitDwarfLoad<DwarfReader>) -> Option<Arc<Dwarf<DwarfReader>>> {
        let text = |part: &Option<DwarfReader>| {
            let text = part.as_ref().and_then(|part| part.to_string_lossy().ok());
            PathBuf::from(&*text.unwrap_or_default())
        };
        let path = text(&load.comp_dir).join(text(&load.path));
        let unit = self.packaged_unit(load).or_else(|| {
            self.files.split_files(&path).find_map(|file| unit_in_own_file(&file, load))
        });
        if unit.is_none() {
            self.missing.insert(path.display().to_string());
        }
        unit.map(Arc::new)
    }

    fn packaged_unit(&mut self, load: &SplitDwarfLoad<DwarfReader>) -> Option<Dwarf<DwarfReader>> {
        let package = |file: &Binary| {
            let empty = section(file, None).ok()?;
            DwarfPackage::load(|id: SectionId| section(file, id.dwo_name()), empty).ok()
        };
        let packages = self
            .packages
            .get_or_insert_with(|| self.files.packages().iter().filter_map(package).collect());
        packages.iter().find_map(|package| package.find_cu(load.dwo_id, &load.parent).ok()?)
    }
}

/// Reads a `.dwo` file, unless it is from another compilation.
fn unit_in_own_file(
    file: &Binary,
    load: &SplitDwarfLoad<DwarfReader>,
) -> Option<Dwarf<DwarfReader>> {
    let mut dwarf = Dwarf::load(|id| section(file, id.dwo_name())).ok()?;
    dwarf.make_dwo(&load.parent);
    let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
    (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
}

/// Returns a section of `binary`, which is empty if there is none of that name.
fn section(binary: &Binary, name: Option<&str>) -> gimli::Result<DwarfReader> {
    let file = binary.elf().ok_or(gimli::Error::Io)?;
    let bytes = name.and_then(|name| Some(binary.section(&file, name)?.1));
    Ok(reader(endian(&file), bytes.unwrap_or_default()))
}
