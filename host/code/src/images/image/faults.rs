//! Says what was wrong with the files that were found for an image.

use coretrail_format::text::{counted, hex};

use super::{Image, OwnFile};
use crate::{elf::Binary, symbols::LineTable};

impl Image {
    /// Describes a file that has this image's name but is from another build, unless the right file
    /// was found too.
    pub(in crate::images) fn wrong_file(&self) -> Option<String> {
        let has_own = self.derived.embedded.get().is_some_and(Option::is_some);
        let is_alone = self.opened_binaries().count() == usize::from(has_own);
        let found = self.derived.found.get().filter(|_| is_alone)?;
        if self.given.own_file == Some(OwnFile::Changed) && !has_own {
            return Some(format!("{} has changed since it was recorded", self.path));
        }
        let Binary { path, build_id, machine, .. } = found.wrong.as_ref()?;
        let wanted = self.embedded().map_or(&self.build_id, |binary| &binary.build_id);
        let path = path.display();
        if let Some(own) = self.search.machine.get().filter(|_| wanted.is_empty()) {
            let own = own.family();
            let other = machine.family();
            return Some(format!("{} ran on {own}, but {path} is for {other}", self.path));
        }
        let has = if build_id.is_empty() { "none".into() } else { hex(build_id) };
        let wanted = hex(wanted);
        Some(format!("{} was recorded with build ID {wanted}, but {path} has {has}", self.path))
    }

    /// Lists the parts of the image's files that were needed but could not be read, each with the
    /// reason.
    pub(in crate::images) fn unread(&self) -> impl Iterator<Item = String> {
        let found = self.derived.found.get();
        let parts = self.opened_binaries().filter_map(Binary::unread);
        parts.chain(found.and_then(|found| found.unread.clone()))
    }

    /// Returns the path, if the host's own file was used although it may have changed.
    pub(in crate::images) fn unverified(&self) -> Option<String> {
        self.derived.loaded.get()?;
        (self.given.own_file == Some(OwnFile::Doubtful)).then(|| self.path.clone())
    }

    /// Lists the files that the image's DWARF refers to, and that were needed but not found.
    pub(in crate::images) fn missing_dwarf(&self) -> Vec<String> {
        self.derived.lines.get().and_then(Option::as_deref).map_or(Vec::new(), LineTable::missing)
    }

    /// Describes the calls of a kernel module that could not be linked, if its code was used.
    pub(in crate::images) fn unlinked(&self) -> Option<String> {
        self.derived.code_was_read.get()?;
        let calls = self.derived.loaded.get()?.unlinked_calls as u64;
        (calls > 0).then(|| format!("{} has {}", self.path, counted(calls, "unresolved call")))
    }
}
