//! Takes a fingerprint of the types that pass between host and agent.
//!
//! Postcard does not describe itself, so a host and an agent that differ by one field of one option
//! would misread each other without an error. They compare this fingerprint first.

use std::{env, fs, io, path::Path};

const SOURCES: [&str; 3] = ["src/control", "src/options", "src/reports"];

fn main() -> io::Result<()> {
    let mut definitions = String::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        collect(Path::new(source), &mut definitions)?;
    }
    let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = definitions.bytes().fold(0xcbf2_9ce4_8422_2325, fnv);
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("layout.rs"), format!("{hash}"))
}

/// Appends the definitions of the serialized types under `path`, less comments and attributes.
fn collect(path: &Path, definitions: &mut String) -> io::Result<()> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        return paths.iter().try_for_each(|path| collect(path, definitions));
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Ok(());
    }
    let mut inside = false;
    for line in fs::read_to_string(path)?.lines() {
        inside |= line.starts_with("#[derive(") && line.contains("Deserialize");
        if inside && !line.trim_start().starts_with(['/', '#']) {
            definitions.push_str(line.trim());
        }
        inside &= !line.is_empty();
    }
    Ok(())
}
