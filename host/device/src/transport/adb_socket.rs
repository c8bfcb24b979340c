//! The way to an agent where `adb shell` alters bytes: without shell v2, and on Windows.
//!
//! The agent listens on an abstract socket, and the adb server forwards one connection to it. This
//! is the request that `adb forward` makes for each connection; made directly, it opens no port,
//! leaves no forward behind, and works with a server on another machine.

use std::{io, process::Stdio, time::Duration};

use coretrail_format::Failure;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    Carrier, Stream,
    adb::Adb,
    process::{self, QUICK},
};

/// Runs `script`, which starts an agent on `socket`, and connects to that.
pub async fn connect(adb: &Adb, script: &str, socket: &str) -> Result<Stream, Failure> {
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
            let (reader, writer) = (Box::new(reader), Box::new(writer));
            Ok(Stream { reader, writer, keys: None, carrier: Some(carrier) })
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
