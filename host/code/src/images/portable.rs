//! Opens an image again that was stored with counts.

use coretrail_decode::ImageId;

use super::{Image, Images, PortableImage};
use crate::symbols::Symbol;

impl Images {
    /// Adds an image that was taken from another recording. It is always a new one, because two
    /// builds can have the same path and build ID.
    pub fn add_portable(
        &mut self,
        path: String,
        build_id: Vec<u8>,
        portable: PortableImage,
        symbols: Vec<Symbol>,
    ) -> ImageId {
        let id = ImageId(self.list.len() as u32);
        self.list.push(Image::new(path, build_id, self.search.clone()));
        portable.content.into_iter().for_each(|content| self.embed(id, content));
        let given = self.get_mut(id).given_mut();
        given.bare = portable.bare;
        given.anchor = portable.anchor;
        given.symbols = symbols;
        id
    }
}
