//! A test's access to a virtual board.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use coretrail_board::truth::{Logging, Scope};
use coretrail_board::{AdbServer, Options, lock_file};
use tempfile::TempDir;

use crate::truth::Truth;
use crate::{Run, RunExt, repository, skip};

const NO_BOARD: &str =
    "there is no virtual board; run this under `scripts/board run --`, or use scripts/test";

enum Hold {
    /// Tests take turns, since trace hardware serves one recording at a time.
    Shared {
        _lock: File,
    },
    Private {
        board: Box<coretrail_board::Board>,
        _adb: AdbServer,
    },
}

/// A board that this test has to itself, with a folder for the test on either side.
pub struct Board {
    hold: Hold,
    serial: String,
    adb_port: u16,
    board_folder: PathBuf,
    host_folder: TempDir,
}

impl Board {
    /// Waits for its turn on the board that `scripts/board` booted. Leave it as you found it.
    /// Without a board, the test is [`skip`]ped.
    #[track_caller]
    pub fn shared() -> Option<Self> {
        let Some(folder) = std::env::var_os("CORETRAIL_BOARD").map(PathBuf::from) else {
            skip(NO_BOARD);
            return None;
        };
        // Build the program first, so that other tests do not wait for the lock during the build.
        crate::coretrail_path();
        let hold = Hold::Shared {
            _lock: lock_file(&folder.join("tests.lock")).expect("the board is no longer running"),
        };
        let port = std::env::var("ANDROID_ADB_SERVER_PORT").unwrap().parse().unwrap();
        Some(Self::new(hold, std::env::var("ANDROID_SERIAL").unwrap(), port, folder))
    }

    /// Boots a private board with its own adb server, which costs about 15 s of CPU time.
    /// Outside `scripts/board`, the test is [`skip`]ped.
    #[track_caller]
    pub fn boot(options: Options) -> Option<Self> {
        let Some(parts) = std::env::var_os("CORETRAIL_BOARD_PARTS").map(PathBuf::from) else {
            skip(NO_BOARD);
            return None;
        };
        let version = options.kernel.version();
        let initrd = if options.android { "initrd-android" } else { "initrd" };
        let needed = [format!("linux-{version}/{initrd}"), options.soc.qemu_folder().into()];
        if !needed.iter().all(|part| parts.join(part).exists()) {
            let mut script = Command::new(repository().join("scripts/board"));
            script.args([
                "prepare",
                "--no-build",
                "--kernel",
                version,
                "--soc",
                options.soc.name(),
            ]);
            script.args(options.android.then_some("--android")).run().ok();
        }
        let adb = AdbServer::start().unwrap();
        let board = coretrail_board::Board::boot(&parts, options, &adb)
            .unwrap_or_else(|error| panic!("{error}"));
        let (serial, port, folder) = (board.serial(), adb.port(), board.folder().to_owned());
        Some(Self::new(Hold::Private { board: Box::new(board), _adb: adb }, serial, port, folder))
    }

    fn new(hold: Hold, serial: String, adb_port: u16, board_folder: PathBuf) -> Self {
        let host_folder = TempDir::with_prefix("test-").unwrap();
        let board = Self { hold, serial, adb_port, board_folder, host_folder };
        board.make_device_folder();
        board
    }

    fn make_device_folder(&self) {
        self.adb().args(["shell", "mkdir", "-m", "777", &self.remote("")]).run().ok();
    }

    /// The board's adb serial.
    pub fn serial(&self) -> &str {
        &self.serial
    }

    /// The port of the adb server that is connected to the board.
    pub fn adb_port(&self) -> u16 {
        self.adb_port
    }

    /// A path in this test's folder on the host.
    pub fn path(&self, name: &str) -> PathBuf {
        self.host_folder.path().join(name)
    }

    /// A path in this test's folder on the board.
    pub fn remote(&self, name: &str) -> String {
        format!("/data/local/tmp/{}/{name}", self.host_folder.path().file_name().unwrap().display())
    }

    /// Sets a host program up to use this board, and to run in this test's folder.
    pub fn aim(&self, mut command: Command) -> Command {
        command
            .env("ANDROID_ADB_SERVER_PORT", self.adb_port.to_string())
            .env("ANDROID_SERIAL", &self.serial);
        command.current_dir(&self.host_folder);
        command
    }

    /// `adb`, [`aim`](Self::aim)ed at this board.
    pub fn adb(&self) -> Command {
        self.aim(AdbServer::client(self.adb_port))
    }

    /// `coretrail`, [`aim`](Self::aim)ed at this board.
    pub fn coretrail(&self) -> Command {
        self.aim(crate::coretrail())
    }

    /// Runs [`Self::coretrail`] with the arguments split at spaces, and reads its JSON.
    #[track_caller]
    pub fn ask(&self, arguments: &str) -> serde_json::Value {
        self.coretrail().args(arguments.split(' ')).args(["--format", "json"]).run().ok().json()
    }

    /// Runs a shell script as adb's user, in this test's folder on the board.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Run {
        self.adb().args(["shell", &format!("cd {} || exit\n{script}", self.remote(""))]).run()
    }

    /// Copies a program or a file into this test's folder on the board, and returns its path.
    #[track_caller]
    pub fn push(&self, file: &Path) -> String {
        self.push_as(file, &file.file_name().unwrap().to_string_lossy())
    }

    /// [`push`](Self::push), under another name.
    #[track_caller]
    pub fn push_as(&self, file: &Path, name: &str) -> String {
        let remote = self.remote(name);
        self.adb().arg("push").arg(file).arg(&remote).run().ok();
        remote
    }

    /// Copies a file into this test's folder on the host, and returns its path. A relative
    /// `remote` is in this test's folder on the board.
    #[track_caller]
    pub fn pull(&self, remote: &str) -> PathBuf {
        let remote = Path::new(&self.remote("")).join(remote);
        let local = self.host_folder.path().join(remote.file_name().unwrap());
        self.adb().args([OsStr::new("pull"), remote.as_os_str(), local.as_os_str()]).run().ok();
        local
    }

    /// Runs `action`, and also returns the user code that the board executed meanwhile.
    pub fn with_truth<T>(&self, action: impl FnOnce() -> T) -> (T, Truth) {
        self.logged(Scope::User, action)
    }

    /// [`with_truth`](Self::with_truth), with kernel code too. The log grows by about 100 MB per
    /// second.
    pub fn with_kernel_truth<T>(&self, action: impl FnOnce() -> T) -> (T, Truth) {
        self.logged(Scope::All, action)
    }

    fn logged<T>(&self, scope: Scope, action: impl FnOnce() -> T) -> (T, Truth) {
        let logging = Logging::start(&self.board_folder, scope).unwrap();
        let result = action();
        (result, Truth::new(logging.finish().unwrap()))
    }

    /// What the guest's kernel and QEMU have printed.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(
            &std::fs::read(self.board_folder.join("console.log")).unwrap_or_default(),
        )
        .into_owned()
    }

    /// Connects another adb server to the board as well.
    #[track_caller]
    pub fn connect(&self, adb_port: u16) {
        let adb = |arguments: &[&str]| AdbServer::client(adb_port).args(arguments).run();
        adb(&["disconnect", &self.serial]);
        crate::wait_until("adb to reach the board", || {
            adb(&["connect", &self.serial]);
            adb(&["-s", &self.serial, "get-state"]).stdout.trim() == "device"
        });
    }

    /// Cuts a private board's power.
    pub fn power_off(&mut self) {
        self.private().power_off();
    }

    /// Boots a private board again, with the same serial and none of its files. Other adb
    /// servers than its own need [`connect`](Self::connect) again.
    pub fn power_on(&mut self) {
        let port = self.adb_port;
        self.private().power_on(port).unwrap_or_else(|error| panic!("{error}"));
        self.make_device_folder();
    }

    fn private(&mut self) -> &mut coretrail_board::Board {
        match &mut self.hold {
            Hold::Private { board, .. } => board,
            Hold::Shared { .. } => panic!("other tests need the shared board; use Board::boot"),
        }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the board's console:\n{}", self.console());
            if std::env::var_os("CORETRAIL_KEEP").is_some() {
                self.host_folder.disable_cleanup(true);
                eprintln!("--- kept {} and {}", self.path("").display(), self.remote(""));
                return;
            }
        }
        if matches!(self.hold, Hold::Shared { .. }) {
            self.adb().args(["shell", "rm", "-rf", &self.remote("")]).run();
        }
    }
}
