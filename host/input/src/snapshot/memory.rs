//! Reads the memory dumps of a snapshot's cores.

use std::path::{Path, PathBuf};

use coretrail_code::{bytes::Bytes, images::Images, tasks::Mapping};
use coretrail_decode::{Address, Context, FileOffset, ImageId, Security};
use coretrail_format::Failure;
use rustc_hash::FxHashMap;

use super::ini::{Ini, IniSection, locate};
use crate::model::MemoryDump;

/// Loads memory dumps. Cores that refer to the same bytes get the same image.
#[derive(Default)]
pub(super) struct Dumps {
    files: FxHashMap<PathBuf, Option<Bytes>>,
    images: FxHashMap<(PathBuf, usize, usize), ImageId>,
    /// The dumps that are listed but cannot be used, each with the reason.
    pub absent: Vec<String>,
}

impl Dumps {
    pub fn of_core(
        &mut self,
        folder: &Path,
        core: &Ini,
        images: &mut Images,
    ) -> Result<Vec<MemoryDump>, Failure> {
        let sections = core.sections.iter().filter(|section| section.name.starts_with("dump"));
        sections
            .filter_map(|section| self.dump(folder, core, section, images).transpose())
            .collect()
    }

    fn dump(
        &mut self,
        folder: &Path,
        core: &Ini,
        section: &IniSection,
        images: &mut Images,
    ) -> Result<Option<MemoryDump>, Failure> {
        let required =
            |key| section.get(key).ok_or_else(|| core.lacks(section.line, &section.name, key));
        let optional = |key| section.get(key).map_or(Ok(0), |entry| core.number(entry));
        let name = &required("file")?.value;
        let address = core.number(required("address")?)?;
        let offset = optional("offset")?;
        let length = optional("length")?;

        let path = locate(folder, name).unwrap_or_else(|| folder.join(name));
        let file = self.files.entry(path.clone()).or_insert_with(|| {
            let mapped = Bytes::map(&path);
            mapped
                .inspect_err(|error| self.absent.push(format!("memory dump {name}: {error}")))
                .ok()
        });
        let Some(file) = file else { return Ok(None) };
        let within = |at: u64| at.min(file.len() as u64) as usize;
        let start = within(offset);
        let end = if length == 0 { file.len() } else { within(offset.saturating_add(length)) };
        let Some(code) = file.slice(start..end).filter(|code| !code.is_empty()) else {
            return Ok(None);
        };

        let inside =
            path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().replace('\\', "/");
        let name = if offset == 0 { inside } else { format!("{inside}+{offset:#x}") };
        let image =
            *self.images.entry((path, start, end)).or_insert_with(|| images.add_memory(name, code));
        let (start, end) =
            (Address(address), Address(address.saturating_add((end - start) as u64)));
        let visible = space(section.get("space").map_or("", |entry| &entry.value));
        Ok(Some(MemoryDump {
            mapping: Mapping { start, end, image, file_offset: FileOffset(0) },
            visible,
        }))
    }
}

/// Returns a test for whether code in a given context can see a dump of the named memory space. A
/// dump with an unknown space is visible to all code.
fn space(name: &str) -> fn(&Context) -> bool {
    use Security::{NonSecure, Realm, Root, Secure};
    /// Returns whether `context` is in this security state and at one of `levels`. If the trace
    /// gives no exception level, any level matches.
    fn at(context: &Context, security: Security, levels: &[u8]) -> bool {
        let level = context.el.is_none_or(|level| levels.contains(&level));
        context.assumed || context.security == security && level
    }
    match name.to_ascii_uppercase().as_str() {
        "EL1S" | "SP" => |context| at(context, Secure, &[0, 1]),
        "EL1N" | "P" | "NP" => |context| at(context, NonSecure, &[0, 1]),
        "EL1R" => |context| at(context, Realm, &[0, 1]),
        "EL2S" => |context| at(context, Secure, &[2]),
        "EL2" | "EL2N" | "H" => |context| at(context, NonSecure, &[2]),
        "EL2R" => |context| at(context, Realm, &[2]),
        "EL3" => |context| at(context, Secure, &[3]),
        "ROOT" => |context| at(context, Root, &[0, 1, 2, 3]),
        "S" => |context| at(context, Secure, &[0, 1, 2, 3]),
        "N" => |context| at(context, NonSecure, &[0, 1, 2]),
        "R" => |context| at(context, Realm, &[0, 1, 2]),
        _ => |_| true,
    }
}
