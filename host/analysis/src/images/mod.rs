//! The files and stretches of memory that held code.

use std::path::PathBuf;

use coretrail_decode::{FileOffset, ImageId};

use crate::model::Bytes;

/// Where to look for binaries that an input does not hold.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub symfs: Vec<PathBuf>,
}

pub struct Image {
    pub path: String,
    pub build_id: Vec<u8>,
    content: Option<Bytes>,
}

impl Image {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_anonymous(&self) -> bool {
        self.path.starts_with("//")
    }

    pub fn has_code(&self, _: std::ops::Range<FileOffset>) -> bool {
        true
    }

    pub fn symbols(&self) -> &crate::symbols::SymbolTable {
        &crate::symbols::SymbolTable
    }

    /// The image's bytes by file offset, if they were found.
    pub fn code(&self) -> Option<&[u8]> {
        self.content.as_deref()
    }

    /// Where a process that runs this image begins.
    pub fn entry(&self) -> Option<FileOffset> {
        None
    }
}

#[derive(Default)]
pub struct Images {
    pub search: Search,
    list: Vec<Image>,
}

impl Images {
    pub fn new(search: Search) -> Self {
        Self { search, list: Vec::new() }
    }

    pub fn add(&mut self, path: String, build_id: Vec<u8>) -> ImageId {
        self.list.push(Image { path, build_id, content: None });
        ImageId(self.list.len() as u32 - 1)
    }

    /// Gives an image the bytes that the input holds for it.
    pub fn embed(&mut self, id: ImageId, content: Bytes) {
        self.list[id.0 as usize].content = Some(content);
    }

    pub fn embed_with(
        &mut self,
        id: ImageId,
        load: impl Fn() -> Option<Bytes> + Send + Sync + 'static,
    ) {
        self.list[id.0 as usize].content = load();
    }

    pub fn add_symbol_text(&mut self, _pid: u32, _text: &[u8]) {}

    pub fn bind_symbol_text(&mut self, _: &crate::tasks::Tasks) {}

    pub fn get(&self, id: ImageId) -> &Image {
        &self.list[id.0 as usize]
    }
}
