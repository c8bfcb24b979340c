//! The ground truth: what each CPU really executed, taken before the trace unit sees it.
//!
//! A client connects to [`SOCKET`] in the board's folder and sends a line with a [`Scope`]. The
//! model answers [`OK`] and logs until the client shuts its side; then it answers again.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

/// The name of the model's socket.
pub const SOCKET: &str = "truth.socket";
/// The model's answer, unless it is an error message.
pub const OK: &str = "ok";

/// Where the model writes a CPU's log, as a sequence of [`Entry`].
pub fn log_path(folder: &Path, cpu: usize) -> PathBuf {
    folder.join(format!("truth-cpu{cpu}"))
}

/// Which AArch64 code to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// User code.
    User,
    /// User and kernel code.
    All,
}

impl Scope {
    /// Reads a request.
    pub fn from_word(word: &str) -> Option<Self> {
        [Self::User, Self::All].into_iter().find(|scope| scope.word() == word)
    }

    fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::All => "all",
        }
    }
}

/// One entry of a CPU's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The time, on the same clock as the trace's timestamps. This entry follows every exception
    /// and every change of thread, so it can put a thread's runs on different CPUs in order.
    Time(u64),
    /// The last run ended by calling `execve`.
    Exec,
    /// Consecutive instructions that executed.
    Run {
        /// The address of the first instruction.
        start: u64,
        /// The number of instructions, which is at least 1.
        instructions: u32,
        /// CONTEXTIDR_EL1, which Linux sets to the thread ID.
        context_id: u32,
    },
}

impl Entry {
    /// The entry as it is logged.
    pub fn to_bytes(self) -> [u8; 16] {
        let (wide, count, id) = match self {
            Self::Time(time) => (time, 0, 0),
            Self::Exec => (0, 0, 1),
            Self::Run { start, instructions, context_id } => (start, instructions, context_id),
        };
        (u128::from(wide) | u128::from(count) << 64 | u128::from(id) << 96).to_le_bytes()
    }

    fn from_bytes(bytes: &[u8; 16]) -> Self {
        let bits = u128::from_le_bytes(*bytes);
        match (bits as u64, (bits >> 64) as u32, (bits >> 96) as u32) {
            (time, 0, 0) => Self::Time(time),
            (_, 0, _) => Self::Exec,
            (start, instructions, context_id) => Self::Run { start, instructions, context_id },
        }
    }
}

/// Logging that is under way.
pub struct Logging {
    model: BufReader<UnixStream>,
    folder: PathBuf,
}

impl Logging {
    /// Starts logging on the board that has this folder.
    pub fn start(folder: &Path, scope: Scope) -> io::Result<Self> {
        let mut model = UnixStream::connect(folder.join(SOCKET))?;
        writeln!(model, "{}", scope.word())?;
        let mut logging = Self { model: BufReader::new(model), folder: folder.to_owned() };
        logging.read_answer()?;
        Ok(logging)
    }

    /// Stops, and returns the log of each CPU.
    pub fn finish(mut self) -> io::Result<Vec<Vec<Entry>>> {
        self.model.get_ref().shutdown(Shutdown::Write)?;
        self.read_answer()?;
        let read = |path: PathBuf| {
            let bytes = std::fs::read(&path)?;
            std::fs::remove_file(path)?;
            Ok(bytes.as_chunks().0.iter().map(Entry::from_bytes).collect())
        };
        (0..)
            .map(|cpu| log_path(&self.folder, cpu))
            .take_while(|path| path.exists())
            .map(read)
            .collect()
    }

    fn read_answer(&mut self) -> io::Result<()> {
        let mut answer = String::new();
        self.model.read_line(&mut answer)?;
        match answer.trim() {
            OK => Ok(()),
            other => Err(io::Error::other(format!("the model did not log: {other:?}"))),
        }
    }
}
