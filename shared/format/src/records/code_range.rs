//! The form in which options and the `Triggered` record name a stretch of code.

/// Code as the agent takes it in `--filter` and `--trigger`: `IMAGE`, `0xOFFSET@IMAGE` or
/// `0xOFFSET/0xSIZE@IMAGE`. The host rewrites function names to this form, which `Display` gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeRange {
    /// An absolute path on the device, or [`CodeRange::KERNEL`].
    pub image: String,
    /// The offset in the file. For the kernel, it is an address.
    pub offset: u64,
    /// The length in bytes. `None` means up to the end of the image.
    pub size: Option<u64>,
}

impl CodeRange {
    /// The image name that stands for the kernel.
    pub const KERNEL: &str = "kernel";

    /// Parses one of the three forms. Returns `None` for any other text, which is then `FUNCTION`
    /// or `FUNCTION@IMAGE`.
    pub fn parse(text: &str) -> Option<Self> {
        if text.starts_with('/') {
            return Some(Self { image: text.into(), offset: 0, size: None });
        }
        let hex = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let (range, image) = text.split_once('@')?;
        let (offset, size) = match range.split_once('/') {
            Some((offset, size)) => (offset, Some(hex(size)?)),
            None => (range, None),
        };
        Some(Self { image: image.into(), offset: hex(offset)?, size })
    }
}

impl std::fmt::Display for CodeRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.size {
            Some(size) => write!(f, "{:#x}/{size:#x}@{}", self.offset, self.image),
            None => write!(f, "{:#x}@{}", self.offset, self.image),
        }
    }
}
