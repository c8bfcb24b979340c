//! Keeps the images that were received from devices, so that no image is sent twice.
//!
//! An entry is a file that holds the image's `ImageData` frames, and is named after its build ID,
//! its size and the checksum of its data. The cache only saves time: if anything goes wrong with
//! it, the recording continues.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs::{self, File},
    io::{Read, Write},
    path::PathBuf,
    time::SystemTime,
};

use coretrail_format::{
    Finding, FindingCode,
    capture::{Checksum, Frame, Framer, Preamble, push_control},
    records::{Image, ImageData},
    text::hex,
};
use coretrail_protocol::control::{FrameSplitter, ImageKey, ReuseImage};
use tempfile::NamedTempFile;

use crate::{DeviceAddress, HostSettings};

/// If the cache exceeds this size or `MAX_ENTRIES`, the entries that were used longest ago are
/// removed.
const MAX_BYTES: u64 = 2 << 30;
const MAX_ENTRIES: usize = 4096;
/// The most images that are being written to the cache at one time.
const MAX_OPEN: usize = 16;

pub(crate) struct ImageCache {
    dir: PathBuf,
    /// The images of the current capture that can be cached, by their ID in the capture. Their
    /// checksums are filled in when their data is complete.
    announced: HashMap<u32, ImageKey>,
    arriving: HashMap<u32, (NamedTempFile, Framer, Checksum)>,
    replaying: Option<Replay>,
}

struct Replay {
    image: u32,
    path: PathBuf,
    file: Option<File>,
    splitter: FrameSplitter,
}

impl ImageCache {
    /// Returns `None` if no cache folder is set, or if the device is this machine, where sending an
    /// image costs little.
    pub fn for_device(address: &DeviceAddress, host: &HostSettings) -> Option<Self> {
        let dir = host
            .cache_dir
            .as_ref()
            .filter(|_| !matches!(address, DeviceAddress::Local(_)))?
            .join("images-2");
        Some(Self { dir, announced: HashMap::new(), arriving: HashMap::new(), replaying: None })
    }

    fn path(&self, key: &ImageKey) -> PathBuf {
        self.dir.join(format!("{}-{}-{}", hex(&key.build_id), key.size, key.checksum))
    }

    /// Prepares for a new capture, and lists the images that the cache has.
    pub fn begin(&mut self) -> Vec<ImageKey> {
        self.announced.clear();
        self.arriving.clear();
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
            .filter(|(_, metadata)| metadata.is_file())
            .collect();
        entries.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
        let mut keys = Vec::new();
        let mut bytes = 0;
        for (i, (path, metadata)) in entries.into_iter().enumerate() {
            bytes += metadata.len();
            if bytes > MAX_BYTES || i >= MAX_ENTRIES {
                let _ = fs::remove_file(path);
            } else {
                keys.extend(path.file_name().and_then(|name| parse_name(name.to_str()?)));
            }
        }
        keys
    }

    /// Saves the image data in `frame`, if it has any.
    pub fn observe(&mut self, frame: &Frame<'_>) {
        if let Ok(image) = frame.record::<Image>() {
            if let Some(key) = ImageKey::of(&image, 0).filter(|_| self.announced.len() < 1 << 16) {
                self.announced.insert(image.id, key);
            }
        } else if let Ok(part) = frame.record::<ImageData>()
            && self.store(frame, &part).is_none()
        {
            self.announced.remove(&part.image);
        }
    }

    fn store(&mut self, frame: &Frame<'_>, part: &ImageData) -> Option<()> {
        let key = self.announced.get(&part.image)?.clone();
        let mut bytes = Vec::new();
        let (mut file, mut framer, mut checksum) = match self.arriving.remove(&part.image) {
            Some(open) => open,
            None if self.arriving.len() >= MAX_OPEN => return None,
            None => {
                fs::create_dir_all(&self.dir).ok()?;
                (
                    NamedTempFile::new_in(&self.dir).ok()?,
                    Framer::start([0; 16], &mut bytes),
                    Checksum::new(),
                )
            }
        };
        checksum.update(&frame.data().ok()?);
        framer.push_frame(frame, &mut bytes);
        file.write_all(&bytes).ok()?;
        if part.last {
            self.announced.remove(&part.image);
            let path = self.path(&ImageKey { checksum: checksum.finalize(), ..key });
            return file.persist(path).ok().map(drop);
        }
        self.arriving.insert(part.image, (file, framer, checksum));
        Some(())
    }

    /// Selects the cached image whose frames [`replay`](Self::replay) returns next.
    pub fn reuse(&mut self, wanted: &ReuseImage) {
        let path = self.path(&wanted.key);
        // Windows sets a file's time only through a handle that can write.
        let touched = File::options().write(true).open(&path);
        let _ = touched.and_then(|file| file.set_modified(SystemTime::now()));
        let file = File::open(&path).ok();
        let file = file.filter(|mut file| file.read_exact(&mut [0; Preamble::LEN]).is_ok());
        self.replaying =
            Some(Replay { image: wanted.image, path, file, splitter: FrameSplitter::default() });
    }

    /// Appends the next frame of the image that is being reused. Returns false if there is none.
    pub fn replay(&mut self, out: &mut Vec<u8>) -> bool {
        let Some(mut replay) = self.replaying.take() else { return false };
        match replay.next(out) {
            Some(ImageData { last: true, .. }) => {}
            Some(_) => self.replaying = Some(replay),
            None => {
                let _ = fs::remove_file(&replay.path);
                let path = replay.path.display();
                let message = format!("an image is left out, since its copy at {path} was damaged");
                let fix = "record again; the copy is now removed";
                push_control(&Finding::new(FindingCode::CacheDamaged, message, fix), &[], out);
            }
        }
        true
    }
}

impl Replay {
    fn next(&mut self, out: &mut Vec<u8>) -> Option<ImageData> {
        while !self.splitter.is_ready() {
            let len =
                self.file.as_mut()?.read(self.splitter.space()).ok().filter(|&len| len > 0)?;
            self.splitter.filled(len);
        }
        let (frame, _) = self.splitter.next_frame().ok()??;
        let part = ImageData { image: self.image, ..frame.record().ok()? };
        push_control(&part, &frame.data().ok()?, out);
        Some(part)
    }
}

fn parse_name(name: &str) -> Option<ImageKey> {
    let (digits, rest) = name.split_once('-')?;
    let (size, checksum) = rest.split_once('-')?;
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    let build_id = (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>()?;
    Some(ImageKey { build_id, size: size.parse().ok()?, checksum: checksum.parse().ok()? })
}
