//! The agent as the far end of `adb shell`, ssh or a local pipe.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
};

use coretrail_format::Failure;
use coretrail_protocol::control::SILENCE_LIMIT;

use super::{jobs, sys};
use crate::{
    kernel::Kernel,
    link::{self, session::HostSession},
};

/// Android's `shell` user, as which adbd runs.
const SHELL_UID: u32 = 2000;

/// Serves one host, on the standard streams or on the abstract socket of this name.
pub fn stdio(kernel: &dyn Kernel, socket: Option<&str>) -> Result<(), Failure> {
    // As files, the streams have no buffers that would hold bytes back.
    let (from_host, to_host) = match socket {
        Some(name) => accept_adbd(name).and_then(|socket| Ok((socket.try_clone()?, socket))),
        None => (io::stdin().as_fd().try_clone_to_owned())
            .and_then(|input| Ok((input, io::stdout().as_fd().try_clone_to_owned()?))),
    }
    .map_err(link::exhausted)?;
    sys::widen_pipe(to_host.as_fd());
    let mut from_host = File::from(from_host);
    let mut to_host = File::from(to_host);
    let receive = move |space: &mut [u8], patience| {
        if !sys::readable(from_host.as_fd(), patience) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        match from_host.read(space)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            len => Ok(len),
        }
    };
    let session =
        HostSession::start(Box::new(receive), Box::new(move |bytes| to_host.write_all(bytes)))?;
    jobs::serve_host(kernel, session);
    Ok(())
}

/// Accepts one connection from adbd. Any app can reach an abstract socket, so only users who
/// already have a shell are accepted.
fn accept_adbd(name: &str) -> io::Result<OwnedFd> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    let is_android = std::path::Path::new("/system/bin/sh").exists();
    while sys::readable(listener.as_fd(), 4 * SILENCE_LIMIT) {
        let socket = OwnedFd::from(listener.accept()?.0);
        let peer = sys::peer_uid(socket.as_fd());
        // A listening socket reports its own creator.
        let own = sys::peer_uid(listener.as_fd());
        if peer.is_some_and(|uid| uid == 0 || peer == own || (is_android && uid == SHELL_UID)) {
            return Ok(socket);
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}
