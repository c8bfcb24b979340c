//! Reaches an agent where `adb shell` alters bytes, which it does on Windows and on devices without
//! shell v2.
//!
//! The agent listens on an abstract socket, and the adb server forwards one connection to it. `adb
//! forward` makes the same request for each connection. Making it directly opens no port, leaves no
//! forwarding rule behind, and works with a server on another machine.

use std::{io, process::Stdio, time::Duration};

use coretrail_format::Failure;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    AgentStream, Carrier,
    adb::Adb,
    process::{self, QUICK},
};

/// Runs `script`, which starts an agent that listens on `socket`, and connects to that socket.
pub async fn connect(adb: &Adb, script: &str, socket: &str) -> Result<AgentStream, Failure> {
    let mut child = process::spawn(adb.command(&["shell", script]).stdin(Stdio::null()))?;
    // This kind of shell merges standard error into its output.
    let output = child.stdout.take();
    let mut carrier = Carrier::new(child, output);
    let mut why = String::from("the adb server did not answer");
    let attempts = timeout(QUICK, async {
        loop {
            match forward(adb, socket).await {
                Ok(stream) => return Some(stream),
                Err(_) if carrier.has_ended() => return None,
                Err(error) => why = error.to_string(),
            }
            sleep(Duration::from_millis(50)).await;
        }
    });
    match attempts.await {
        Ok(Some(stream)) => {
            let (reader, writer) = stream.into_split();
            let reader = Box::new(reader);
            let writer = Box::new(writer);
            Ok(AgentStream { reader, writer, keys: None, carrier: Some(carrier) })
        }
        _ => {
            let said = carrier.end().await;
            let why = if said.is_empty() { why } else { said };
            let cause = format!("cannot reach the agent's socket on {}: {why}", adb.address());
            Err(Failure::new(
                cause,
                "run coretrail-agent by hand in `adb shell`, and pull the capture",
            ))
        }
    }
}

async fn forward(adb: &Adb, socket: &str) -> io::Result<TcpStream> {
    let server = adb.server.as_ref().unwrap_or(&adb.default_server);
    let mut stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
    stream.set_nodelay(true)?;
    for request in [format!("host:transport:{}", adb.serial), format!("localabstract:{socket}")] {
        stream.write_all(format!("{:04x}{request}", request.len()).as_bytes()).await?;
        let mut status = [0; 4];
        stream.read_exact(&mut status).await?;
        if status != *b"OKAY" {
            return Err(io::Error::other(format!("adb refuses {request}")));
        }
    }
    Ok(stream)
}
