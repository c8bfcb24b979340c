//! Writes an output file so that it appears either complete or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Seek},
    path::{Path, PathBuf},
};

use coretrail_format::Failure;

/// Returns whether `output` is one of the `inputs`.
pub fn replaces_any(output: &Path, inputs: &[PathBuf]) -> bool {
    let Ok(output) = fs::canonicalize(output) else { return false };
    inputs.iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input == output))
}

pub fn would_replace_input() -> Failure {
    Failure::usage("the output would replace the input", "choose another name with -o")
}

/// Runs `fill` on a temporary file, and moves that to `path` only if it succeeds. `-` is standard
/// output. Devices and pipes are written to, not replaced.
pub fn write<T>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<T>,
) -> anyhow::Result<T> {
    let is_stream = path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file());
    let target = fs::canonicalize(path).unwrap_or(path.into());
    let attempt = || {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".coretrail-");
        #[cfg(unix)]
        if !is_stream {
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        }
        let mut file = match target.parent() {
            Some(folder) if !is_stream => builder.tempfile_in(folder)?,
            _ => builder.tempfile()?,
        };
        let mut out = BufWriter::with_capacity(256 << 10, file.as_file());
        let result = fill(&mut out)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?.rewind()?;
        match path.to_str() {
            Some("-") => _ = io::copy(&mut file, &mut io::stdout().lock())?,
            _ if is_stream => _ = io::copy(&mut file, &mut File::create(path)?)?,
            _ => _ = file.persist(&target)?,
        }
        Ok(result)
    };
    attempt().map_err(|error: io::Error| match error.downcast::<Failure>() {
        Ok(failure) => failure.into(),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => error.into(),
        // The error would name the temporary file, which means nothing to the user. If the folder
        // is at fault, its own error gives the cause.
        Err(error) => {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            let cause = folder.and_then(|folder| folder.metadata().err());
            Failure::file("write", path, &cause.unwrap_or(error.kind().into())).into()
        }
    })
}

/// Returns `None` if the reader of the output has gone, which must not change the exit code.
pub fn unless_closed<T>(written: io::Result<T>) -> io::Result<Option<T>> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(None),
        other => other.map(Some),
    }
}

/// Leaves a result that has been written for the exit to free. Freeing a large tree piece by piece
/// would take a twentieth of the command's time.
pub fn leave_to_exit<T>(result: T) {
    std::mem::forget(result);
}
