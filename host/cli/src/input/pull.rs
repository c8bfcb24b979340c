//! Fetches the binaries that an input lacks from a device.

use std::{collections::BTreeMap, io::IsTerminal};

use coretrail_code::bytes::Bytes;
use coretrail_format::{Failure, Finding, FindingCode, text::counted};
use coretrail_input::Input;

use crate::remote::{DeviceArgs, tell};

pub fn missing_files(input: &mut Input, device: &DeviceArgs) -> Result<(), Failure> {
    let mut files: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for (image, path) in input.missing_files() {
        files.entry(path).or_default().push(image);
    }
    if files.is_empty() {
        return Ok(());
    }
    let mut remote = device.connect()?;
    let (mut failed, mut unproven) = (Vec::new(), Vec::new());
    for (path, images) in files {
        if std::io::stderr().is_terminal() {
            tell(&format!("Pulling {path}"));
        }
        let pulled = remote.pull(&path).map(Bytes::from).map_err(|failure| failure.cause);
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
        input.findings.push(Finding::new(FindingCode::PullFailed, message, fix));
    }
    if !unproven.is_empty() {
        let message = format!(
            "the input has no build ID for {}; the device's present copy was used",
            list(&unproven)
        );
        let fix = "if they changed since the recording, pass the old ones with --symfs";
        input.findings.push(Finding::new(FindingCode::ImageUnverified, message, fix));
    }
    Ok(())
}
