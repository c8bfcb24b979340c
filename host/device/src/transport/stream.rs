//! The two-way byte stream to an agent, which every transport provides.

use std::process::Stdio;

use coretrail_format::Failure;
use snow::StatelessTransportState;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    process::Command,
};

use super::process::{Carrier, spawn};

pub(crate) struct AgentStream {
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// The session keys, if the bytes are encrypted.
    pub keys: Option<StatelessTransportState>,
    /// The program, such as adb or ssh, that carries the stream.
    pub carrier: Option<Carrier>,
}

impl AgentStream {
    /// Starts `command`, whose standard input and output are connected to an agent.
    pub fn of_command(command: &mut Command) -> Result<Self, Failure> {
        let mut child = spawn(command.stdin(Stdio::piped()))?;
        let (reader, writer) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
        let stderr = child.stderr.take();
        let carrier = Some(Carrier::new(child, stderr));
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer), keys: None, carrier })
    }
}
