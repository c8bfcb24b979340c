//! Prepares everything that a command needs before the fork, after which nothing may allocate.

use std::{
    ffi::{CString, OsString},
    fs::{self, File},
    io,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use coretrail_format::Failure;
use coretrail_protocol::options::target::LaunchOptions;

/// The arguments of `execve`, with the folder and the input that the command starts with.
pub struct Launch {
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub folder: Option<CString>,
    pub stdin: File,
}

impl Launch {
    /// Relative paths of the program and of the input start from the command's own folder.
    pub fn new(command: &[String], options: &LaunchOptions) -> Result<Self, Failure> {
        let mut variables: Vec<(OsString, OsString)> = std::env::vars_os().collect();
        for (name, value) in options.env.iter().filter_map(|it| it.split_once('=')) {
            variables.retain(|(known, _)| known != name);
            variables.push((name.into(), value.into()));
        }
        let folder = options.cwd.as_deref().map(enter).transpose()?;
        let base = folder.as_deref().unwrap_or(Path::new(""));
        let search_path = variables.iter().find(|(name, _)| name == "PATH");
        let search_path = search_path.and_then(|(_, value)| value.to_str());
        let program = find_program(command.first().map_or("", String::as_str), base, search_path)?;
        let stdin = open_input(&base.join(options.stdin.as_deref().unwrap_or("/dev/null")))?;
        let assignment = |(mut text, value): (OsString, OsString)| {
            text.push("=");
            text.push(value);
            c_string(text)
        };
        Ok(Self {
            program: c_string(program.into())?,
            arguments: command.iter().map(|it| c_string(it.into())).collect::<Result<_, _>>()?,
            environment: variables.into_iter().map(assignment).collect::<Result<_, _>>()?,
            folder: folder.map(|folder| c_string(folder.into())).transpose()?,
            stdin,
        })
    }
}

fn c_string(text: OsString) -> Result<CString, Failure> {
    CString::new(text.into_vec())
        .map_err(|_| Failure::usage("the command holds a NUL byte", "remove it"))
}

/// Returns the absolute path of a folder that a command can start in.
fn enter(folder: &str) -> Result<PathBuf, Failure> {
    let found = fs::metadata(format!("{folder}/.")).and_then(|_| fs::canonicalize(folder));
    found.map_err(|error| {
        let cause = format!("cannot start the command in {folder}: {error}");
        Failure::new(cause, "name a folder that exists on the device")
    })
}

fn open_input(path: &Path) -> Result<File, Failure> {
    let open = || match fs::metadata(path)?.mode() & libc::S_IFMT {
        libc::S_IFDIR => Err(io::Error::other("it is a folder")),
        // Opening a FIFO would block the agent until something writes to it.
        libc::S_IFIFO => Err(io::Error::other("it is a FIFO")),
        _ => File::open(path),
    };
    open().map_err(|error| {
        let cause = format!("cannot read the command's input from {}: {error}", path.display());
        Failure::new(cause, "copy the file to the device, and give its path there")
    })
}

fn find_program(name: &str, base: &Path, search_path: Option<&str>) -> Result<PathBuf, Failure> {
    let runnable = |meta: &fs::Metadata| meta.is_file() && meta.mode() & 0o111 != 0;
    if name.contains('/') {
        let path = base.join(name);
        return match fs::metadata(&path) {
            Ok(meta) if runnable(&meta) => Ok(path),
            Ok(meta) if meta.is_dir() => {
                Err(Failure::new(format!("cannot run {name}: it is a folder"), "name a program"))
            }
            Ok(_) => {
                let cause = format!("cannot run {name}: it is not executable");
                Err(Failure::new(cause, format!("chmod +x {}", path.display())))
            }
            Err(error) => {
                let mut failure = Failure::file("run", Path::new(name), &error);
                failure.remedy += " on the device";
                Err(match error.kind() {
                    io::ErrorKind::NotFound => Failure { remedy: absent(name, base), ..failure },
                    _ => failure,
                })
            }
        };
    }
    let folders = search_path.unwrap_or("/usr/bin:/bin:/system/bin").split(':');
    folders
        .map(|folder| base.join(if folder.is_empty() { "." } else { folder }).join(name))
        .find(|path| fs::metadata(path).is_ok_and(|meta| runnable(&meta)))
        .ok_or_else(|| {
            let cause = format!("there is no command '{name}' in the device's PATH");
            Failure::new(cause, absent(name, base))
        })
}

/// Returns the remedy for a program that is not there.
fn absent(name: &str, base: &Path) -> String {
    if name.as_bytes().get(1) == Some(&b':') {
        "give its path on the device; if Git Bash has rewritten that, set MSYS_NO_PATHCONV=1".into()
    } else if name.contains(' ') {
        "give each argument separately, without quotes around them all, or run sh -c '...'".into()
    } else {
        let here = if base.is_absolute() {
            base.into()
        } else {
            std::env::current_dir().unwrap_or_default()
        };
        let here = here.display();
        format!("commands run on the device, in {here}: copy the program there, and give its path")
    }
}
