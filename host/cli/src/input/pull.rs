//! Fetches the binaries that an input lacks from a device.

use std::{
    collections::BTreeMap,
    fs,
    hash::{BuildHasher, RandomState},
    io::IsTerminal,
    path::PathBuf,
};

use coretrail_analysis::{Input, model::Bytes};
use coretrail_shared::{
    Failure, Finding,
    text::{Plain, counted},
};

use crate::remote::DeviceArgs;

pub fn missing_files(input: &mut Input, device: &DeviceArgs) -> Result<(), Failure> {
    let mut files: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for (image, path) in input.missing_files() {
        files.entry(path).or_default().push(image);
    }
    if files.is_empty() {
        return Ok(());
    }
    let mut remote = device.connect()?;
    let scratch = Scratch::new()?;
    // No name from the input becomes a name on the host.
    let copy = scratch.0.join("pulled");
    let (mut failed, mut unproven) = (Vec::new(), Vec::new());
    for (path, images) in files {
        if std::io::stderr().is_terminal() {
            eprintln!("pulling {}", Plain(&path));
        }
        let pulled = remote.pull(&path, &copy).map_err(|failure| failure.cause);
        let pulled = pulled
            .and_then(|()| fs::read(&copy).map(Bytes::from).map_err(|error| error.to_string()));
        for image in images {
            match pulled.clone().and_then(|file| input.images.adopt(image, file)) {
                Err(why) => failed.push(format!("{path} ({why})")),
                Ok(()) if input.images.get(image).build_id.is_empty() => {
                    unproven.push(path.clone())
                }
                Ok(()) => {}
            }
        }
    }
    let list = |files: &[String]| {
        format!(
            "{}, such as {}",
            counted(files.len() as u64, "file"),
            files[..files.len().min(4)].join(", ")
        )
    };
    if !failed.is_empty() {
        let message = format!("the device could not supply {}", list(&failed));
        let fix = "pass the recorded builds with --symfs; files of apps need `adb root`";
        input.findings.push(Finding::new("pull-failed", message, fix));
    }
    if !unproven.is_empty() {
        let message = format!(
            "the input has no build ID for {}; the device's present copy was used",
            list(&unproven)
        );
        let fix = "if they changed since the recording, pass the old ones with --symfs";
        input.findings.push(Finding::new("image-unverified", message, fix));
    }
    Ok(())
}

/// A folder of this process alone, removed when it is dropped.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Result<Self, Failure> {
        let unique = RandomState::new().hash_one(std::process::id());
        let path = std::env::temp_dir().join(format!("coretrail-pull-{unique:x}"));
        fs::create_dir(&path).map_err(|error| Failure::file("create", &path, &error))?;
        Ok(Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
