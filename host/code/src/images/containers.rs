//! Finds the code inside mapped files that are not code themselves: archives and jitdump files.

use coretrail_decode::ImageId;
use coretrail_format::records::{Map, Sideband};
use rustc_hash::FxHashMap;

use super::{Images, archive::stored_members, jitdump};
use crate::elf::Binary;

impl Images {
    /// Replaces the mappings of containers with mappings of the code in them: a library inside an
    /// APK, or the functions of a jitdump file. Call it before the tasks are built.
    pub fn open_containers(&mut self, sideband: &mut Sideband) {
        open_archives(self, &mut sideband.maps);
        jitdump::open_mapped(self, &mut sideband.maps);
    }
}

/// Changes each mapping of an archive into a mapping of the library that is stored at that offset.
fn open_archives(images: &mut Images, maps: &mut [Map]) {
    let mut archives = FxHashMap::default();
    let mut libraries = FxHashMap::default();
    for map in maps {
        let Some(image) = images.list.get(map.image as usize) else { continue };
        if ![".apk", ".jar", ".zip"].iter().any(|kind| image.path.ends_with(kind)) {
            continue;
        }
        let archive = archives.entry(map.image).or_insert_with(|| {
            image.container().map(|zip| (stored_members(&zip).unwrap_or_default(), zip))
        });
        let (Some((members, zip)), Ok(offset)) = (archive, usize::try_from(map.file_offset)) else {
            continue;
        };
        let Some((name, range)) = members.iter().find(|(_, range)| range.contains(&offset)) else {
            continue;
        };
        let path = format!("{}!/{name}", image.path);
        let library: Option<ImageId> =
            *libraries.entry((map.image, range.start)).or_insert_with(|| {
                let binary = Binary::parse(zip.slice(range.clone())?, name.into())?;
                let id = images.add(path, binary.build_id);
                images.embed(id, binary.bytes);
                Some(id)
            });
        if let Some(library) = library {
            map.image = library.0;
            map.file_offset = (offset - range.start) as u64;
        }
    }
}
