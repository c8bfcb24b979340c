//! The terms of the encrypted link to `coretrail-agent serve`, and its key file.
//!
//! The two messages of a Noise handshake under a pre-shared key come first. The host then sends an
//! empty transport message, which a replay cannot produce, and only then does the agent start a
//! session. After that, each transport message follows its length in two big-endian bytes.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use coretrail_format::Failure;

/// The name of the Noise protocol.
pub const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// The bytes that both sides mix into the handshake.
pub const PROLOGUE: &[u8] = b"coretrail 1";
/// The length of the authentication tag at the end of each message.
pub const TAG_LEN: usize = 16;
/// The length of a handshake message, which holds an ephemeral public key and a tag.
pub const HANDSHAKE_LEN: usize = 32 + TAG_LEN;
/// The most bytes that one transport message carries. It is small enough for a link of 2 KB/s to
/// deliver one before the silence limit.
pub const MAX_PLAIN: usize = 16_000;
/// The nonce of the host's first message in the session. The empty message has used nonce 0.
pub const FIRST_HOST_NONCE: u64 = 1;

/// The secret that both sides read from their key file.
pub type PresharedKey = [u8; 32];

/// Returns the path of the key file: `chosen`, or else `CORETRAIL_KEY_FILE`, or else
/// `coretrail/key` in the user's configuration folder.
///
/// The caller supplies `path_in_env`, which returns the path in an environment variable.
pub fn key_path(
    chosen: Option<&Path>,
    path_in_env: &dyn Fn(&str) -> Option<PathBuf>,
) -> Result<PathBuf, Failure> {
    let folder = || {
        let android = path_in_env("ANDROID_ROOT").map(|_| "/data/local/tmp/.config".into());
        let given = path_in_env("XDG_CONFIG_HOME").or_else(|| path_in_env("APPDATA")).or(android);
        given.or_else(|| Some(path_in_env("HOME")?.join(".config")))
    };
    let path = chosen.map(PathBuf::from).or_else(|| path_in_env("CORETRAIL_KEY_FILE"));
    path.or_else(|| Some(folder()?.join("coretrail/key"))).ok_or_else(|| {
        Failure::new("there is no home folder to keep the key in", "name a file with --key-file")
    })
}

/// Reads 64 hexadecimal digits from a file that only its owner can open.
pub fn read_key(path: &Path) -> Result<PresharedKey, Failure> {
    let name = path.display();
    let copy = "copy the key file that `coretrail-agent serve` names, or give --key-file";
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Failure::new(format!("there is no key at {name}"), copy),
        _ => Failure::file("read the key", path, &error),
    };
    let file = File::open(path).map_err(failed)?;
    let mut text = Vec::new();
    (&file).take(256).read_to_end(&mut text).map_err(failed)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata().map_err(failed)?) & 0o077 != 0 {
        let cause = format!("other users can open the key at {name}");
        return Err(Failure::new(cause, format!("chmod 600 {name}")));
    }
    let text = String::from_utf8_lossy(&text);
    // An editor may have put invisible characters around the digits.
    let digits = text.trim_matches(|c: char| !c.is_ascii_graphic()).as_bytes();
    if digits.len() != 64 || !digits.iter().all(u8::is_ascii_hexdigit) {
        return Err(Failure::new(format!("{name} does not hold a key"), copy));
    }
    let digit = |at: usize| char::from(digits[at]).to_digit(16).unwrap_or(0) as u8;
    Ok(std::array::from_fn(|i| digit(2 * i) << 4 | digit(2 * i + 1)))
}
