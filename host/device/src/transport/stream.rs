//! The two-way byte stream that every transport ends in.

use std::process::Stdio;

use coretrail_format::Failure;
use snow::StatelessTransportState;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    process::Command,
};

use super::process::{Carrier, spawn};

pub(crate) struct Stream {
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// Present if the bytes are encrypted.
    pub keys: Option<StatelessTransportState>,
    /// The program that keeps the stream up.
    pub carrier: Option<Carrier>,
}

impl Stream {
    /// Starts `command`, whose standard input and output lead to an agent.
    pub fn of_command(command: &mut Command) -> Result<Self, Failure> {
        let mut child = spawn(command.stdin(Stdio::piped()))?;
        let (reader, writer) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
        let stderr = child.stderr.take();
        let carrier = Some(Carrier::new(child, stderr));
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer), keys: None, carrier })
    }
}
