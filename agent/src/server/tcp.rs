//! `serve`: the agent on a TCP port, for hosts that hold its key.
//!
//! One thread shakes hands with everyone without ever blocking. Each host that proves itself gets a
//! process of its own, so nothing that reaches the port can disturb a recording.

use std::{
    collections::VecDeque,
    fs::{DirBuilder, OpenOptions},
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use coretrail_format::{Failure, text::hex};
use coretrail_protocol::control::secure;
use snow::StatelessTransportState;

use super::{jobs, sys};
use crate::{
    kernel::{self, Kernel, signals},
    link::{self, session::HostSession},
};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
/// If more connections than this wait for their handshake, the oldest is dropped.
const MAX_UNPROVEN: usize = 128;

pub fn serve(
    kernel: &dyn Kernel,
    listen: SocketAddr,
    key_file: Option<&Path>,
) -> Result<(), Failure> {
    let path_in_env =
        |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(Into::into);
    let key_file = secure::key_path(key_file, &path_in_env)?;
    if !key_file.exists() {
        create_key(&key_file)?;
    }
    let key = secure::read_key(&key_file)?;
    let cannot_listen = |error| {
        let cause = format!("cannot listen on {listen}: {error}");
        Failure::new(cause, "give --listen a free port, and an address of this device")
    };
    let listener = TcpListener::bind(listen).map_err(cannot_listen)?;
    listener.set_nonblocking(true).map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    link::tell(&format!(
        "Listening on {address} for hosts with the key in {}\n",
        key_file.display()
    ));

    let Some((stream, keys)) = admit(listener, &key) else { return Ok(()) };
    signals::install();
    jobs::serve_host(kernel, start_session(stream, keys)?);
    Ok(())
}

fn create_key(path: &Path) -> Result<(), Failure> {
    let text = hex(&link::random::<32>()?) + "\n";
    let draft = path.with_extension(std::process::id().to_string());
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        // Of agents that start together, the first one's key wins. Android forbids hard links.
        match std::fs::hard_link(&draft, path) {
            Err(_) if !path.exists() => std::fs::rename(&draft, path),
            _ => std::fs::remove_file(&draft),
        }
    };
    create().map_err(|error| Failure::file("create the key", path, &error))
}

/// Returns in a new process for each host that has the key, and with `None` on a signal.
fn admit(
    listener: TcpListener,
    key: &secure::PresharedKey,
) -> Option<(TcpStream, StatelessTransportState)> {
    let mut unproven = VecDeque::<UnprovenConnection>::new();
    while !signals::stop_requested() {
        sys::reap();
        let streams = unproven.iter().map(|connection| connection.stream.as_raw_fd());
        let fds: Vec<_> = streams.chain([listener.as_raw_fd()]).collect();
        kernel::wait(&fds, &[], Duration::from_secs(if fds.len() > 1 { 1 } else { 600 }));
        match listener
            .accept()
            .and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream))
        {
            Ok(stream) => unproven.push_back(UnprovenConnection::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The agent has probably run out of descriptors. The listener stays readable, so free
            // one.
            Err(_) if unproven.pop_front().is_some() => {}
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
        if unproven.len() > MAX_UNPROVEN {
            unproven.pop_front();
        }
        for _ in 0..unproven.len() {
            let mut connection = unproven.pop_front()?;
            match connection.advance(key) {
                Some(false) if connection.since.elapsed() < HANDSHAKE_LIMIT => {
                    unproven.push_back(connection);
                }
                Some(true) if sys::fork().unwrap_or(false) => {
                    return Some((connection.stream, connection.keys?));
                }
                _ => {}
            }
        }
    }
    None
}

/// A connection that has not proved itself. Its messages have fixed lengths.
struct UnprovenConnection {
    stream: TcpStream,
    since: Instant,
    message: [u8; secure::HANDSHAKE_LEN],
    filled: usize,
    /// Present once the first message has been answered.
    keys: Option<StatelessTransportState>,
}

impl UnprovenConnection {
    fn new(stream: TcpStream) -> Self {
        let message = [0; secure::HANDSHAKE_LEN];
        Self { stream, since: Instant::now(), message, filled: 0, keys: None }
    }

    /// Takes what has arrived, and says whether the proof is complete. `None` if it has failed.
    fn advance(&mut self, key: &secure::PresharedKey) -> Option<bool> {
        let wanted = if self.keys.is_some() { secure::TAG_LEN } else { secure::HANDSHAKE_LEN };
        match self.stream.read(&mut self.message[self.filled..wanted]) {
            Ok(len @ 1..) => self.filled += len,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return None,
        }
        if self.filled < wanted {
            return Some(false);
        }
        if let Some(keys) = &self.keys {
            return keys.read_message(0, &self.message[..wanted], &mut []).ok().map(|_| true);
        }
        let builder = snow::Builder::new(secure::PATTERN.parse().ok()?);
        let builder = builder.prologue(secure::PROLOGUE).ok()?.psk(0, key).ok()?;
        let mut noise = builder.build_responder().ok()?;
        noise.read_message(&self.message, &mut []).ok()?;
        noise.write_message(&[], &mut self.message).ok()?;
        self.stream.write_all(&self.message).ok()?;
        self.keys = Some(noise.into_stateless_transport_mode().ok()?);
        self.filled = 0;
        Some(false)
    }
}

fn start_session(stream: TcpStream, keys: StatelessTransportState) -> Result<HostSession, Failure> {
    stream.set_nonblocking(false).map_err(link::exhausted)?;
    let _ = stream.set_nodelay(true);
    let shared = Arc::new((stream, keys));

    let link = shared.clone();
    let mut nonce = secure::FIRST_HOST_NONCE;
    let mut sealed = Vec::new();
    let receive = move |space: &mut [u8], patience| {
        link.0.set_read_timeout(Some(patience))?;
        let mut len = [0; 2];
        (&link.0).read_exact(&mut len)?;
        sealed.resize(u16::from_be_bytes(len).into(), 0);
        (&link.0).read_exact(&mut sealed)?;
        nonce += 1;
        link.1.read_message(nonce - 1, &sealed, space).or(Err(io::ErrorKind::InvalidData.into()))
    };
    let link = shared;
    let mut nonce = 0;
    let mut sealed = Vec::new();
    let send = move |bytes: &[u8]| {
        sealed.clear();
        for piece in bytes.chunks(secure::MAX_PLAIN) {
            let len = piece.len() + secure::TAG_LEN;
            sealed.extend_from_slice(&(len as u16).to_be_bytes());
            let start = sealed.len();
            sealed.resize(start + len, 0);
            let written = link.1.write_message(nonce, piece, &mut sealed[start..]);
            written.or(Err(io::ErrorKind::InvalidData))?;
            nonce += 1;
        }
        (&link.0).write_all(&sealed)
    };
    HostSession::start(Box::new(receive), Box::new(send))
}
