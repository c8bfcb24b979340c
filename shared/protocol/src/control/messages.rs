//! The messages that keep a session going.

use coretrail_format::{
    Failure,
    capture::{CaptureId, Record},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The first message of the agent, which the host answers with its own. Its layout never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// A number that is raised when the meaning of a message changes.
    pub protocol: u32,
    /// A fingerprint of the definitions of all messages, options and reports.
    pub layout: u64,
    /// The release's version, for messages.
    pub version: String,
}

impl Record for Hello {
    const KIND: u16 = 0x8000;
}

impl Hello {
    /// Returns the greeting that this build sends.
    pub fn of_this_build() -> Self {
        Self {
            protocol: 1,
            layout: include!(concat!(env!("OUT_DIR"), "/layout.rs")),
            version: env!("CARGO_PKG_VERSION").into(),
        }
    }

    /// Whether this build understands the sender.
    pub fn is_understood(&self) -> bool {
        let own = Self::of_this_build();
        (self.protocol, self.layout) == (own.protocol, own.layout)
    }
}

/// From either side: the sender is alive, and has nothing else to send.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heartbeat;

impl Record for Heartbeat {
    const KIND: u16 = 0x8001;
}

/// From the host: end the running job in good order, as Ctrl-C would.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StopJob;

impl Record for StopJob {
    const KIND: u16 = 0x8002;
}

/// Identifies a file by its content. The build ID and the size only say which files are worth
/// comparing, because different files can share both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImageKey {
    pub build_id: Vec<u8>,
    pub size: u64,
    /// The CRC-32 of the image's data, in the order in which it is sent.
    pub checksum: u32,
}

impl ImageKey {
    /// `None` for memory, which may differ under one build ID, and for files that have none.
    pub fn of(image: &coretrail_format::records::Image, checksum: u32) -> Option<Self> {
        let is_file = image.path.starts_with('/') && !image.path.starts_with("//");
        (is_file && (8..=64).contains(&image.build_id.len())).then(|| Self {
            build_id: image.build_id.clone(),
            size: image.size,
            checksum,
        })
    }
}

/// From the host: the images that need not cross the link again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedImages(pub Vec<ImageKey>);

impl Record for CachedImages {
    const KIND: u16 = 0x8003;
}

/// From the agent: set-up has succeeded, and the frames of this capture follow.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Begin(pub CaptureId);

impl Record for Begin {
    const KIND: u16 = 0x8004;
}

/// From the agent: the data of this image belongs here, and the host has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReuseImage {
    pub image: u32,
    pub key: ImageKey,
}

impl Record for ReuseImage {
    const KIND: u16 = 0x8005;
}

/// From the agent: what the measured command wrote, which follows the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Stdout,
    Stderr,
}

impl Record for Output {
    const KIND: u16 = 0x8006;
}

/// From the agent: one line for the user's standard error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note(pub String);

impl Record for Note {
    const KIND: u16 = 0x8007;
}

/// From the agent: a part of the result, while the job runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobProgress<T>(pub T);

impl<T: Serialize + DeserializeOwned> Record for JobProgress<T> {
    const KIND: u16 = 0x8008;
}

/// From the agent: the job is over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply<T>(pub Result<T, Failure>);

impl<T: Serialize + DeserializeOwned> Record for Reply<T> {
    const KIND: u16 = 0x8009;
}

/// From the host, after its `Hello`: how much silence means that the link is dead.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SilenceLimit(pub std::time::Duration);

impl Record for SilenceLimit {
    const KIND: u16 = 0x800a;
}

/// From the agent: whole frames, which follow the record, compressed for a link that is behind.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Packed;

impl Record for Packed {
    const KIND: u16 = 0x8020;
    const COMPRESS: bool = true;
}

/// From the agent: how much of the capture still waits on the device.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    pub bytes: u64,
    /// Whether the measurement is over, so that the backlog will hardly grow.
    pub is_over: bool,
}

impl Record for Backlog {
    const KIND: u16 = 0x8021;
}
