//! Gives each image its ID, and sends its `Image` record.

use coretrail_format::{
    capture::MAX_DATA,
    records::{Image, ImageData},
};

use crate::link::Link;

/// Numbers images, and announces them.
pub struct ImageAnnouncer<'a> {
    pub link: &'a Link,
    pub count: u32,
}

impl ImageAnnouncer<'_> {
    pub fn next_id(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }

    pub fn announce(&mut self, path: &str, build_id: Vec<u8>, size: u64) -> Image {
        let image = Image { id: self.next_id(), path: path.into(), build_id, size };
        self.link.send(&image, &[]);
        image
    }

    /// Announces and sends an image that is in memory already.
    pub fn send_whole(
        &mut self,
        path: &str,
        build_id: Vec<u8>,
        data: Option<&[u8]>,
        size: u64,
    ) -> u32 {
        let image = self.announce(path, build_id, size).id;
        for (part, bytes) in data.unwrap_or_default().chunks(MAX_DATA).enumerate() {
            let offset = part * MAX_DATA;
            let last = data.is_some_and(|all| offset + bytes.len() == all.len());
            self.link
                .send(&ImageData { image, part: part as u32, offset: offset as u64, last }, bytes);
        }
        image
    }
}
