//! Connects to `coretrail-agent serve` over TCP, and sets up the encryption.

use std::{io, path::Path};

use coretrail_format::Failure;
use coretrail_protocol::control::{SILENCE_LIMIT, secure};
use snow::StatelessTransportState;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::AgentStream;
use crate::DeviceAddress;

pub async fn connect(
    address: &DeviceAddress,
    endpoint: (&str, u16),
    key_file: Option<&Path>,
) -> Result<AgentStream, Failure> {
    let key_file = key_file.ok_or_else(|| {
        Failure::new("there is no home folder to keep the key in", "name a file with --key-file")
    })?;
    let key = secure::read_key(key_file)?;
    let connecting = timeout(SILENCE_LIMIT, TcpStream::connect(endpoint)).await;
    let mut stream =
        connecting.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            let remedy =
                "start `coretrail-agent serve` there, with a --listen that this host can reach";
            Failure::new(format!("cannot connect to {address}: {error}"), remedy)
        })?;
    let keys = match timeout(SILENCE_LIMIT, handshake(&mut stream, &key)).await {
        Ok(Ok(keys)) => keys,
        Ok(Err(_)) => {
            let cause = format!("{address} does not accept the key in {}", key_file.display());
            let remedy = "copy the key file that `coretrail-agent serve` names to this host";
            return Err(Failure::new(cause, remedy));
        }
        Err(_) => {
            let cause = format!("{address} takes connections, but does not answer as an agent");
            return Err(Failure::new(cause, "check that `coretrail-agent serve` has that port"));
        }
    };
    let (reader, writer) = stream.into_split();
    Ok(AgentStream {
        reader: Box::new(reader),
        writer: Box::new(writer),
        keys: Some(keys),
        carrier: None,
    })
}

async fn handshake(
    stream: &mut TcpStream,
    key: &secure::PresharedKey,
) -> io::Result<StatelessTransportState> {
    let failed = |error: snow::Error| io::Error::other(error.to_string());
    let builder = snow::Builder::new(secure::PATTERN.parse().map_err(failed)?);
    let builder = builder.prologue(secure::PROLOGUE).and_then(|builder| builder.psk(0, key));
    let mut noise = builder.and_then(snow::Builder::build_initiator).map_err(failed)?;
    let mut message = [0; secure::HANDSHAKE_LEN];
    stream.set_nodelay(true)?;
    noise.write_message(&[], &mut message).map_err(failed)?;
    stream.write_all(&message).await?;
    stream.read_exact(&mut message).await?;
    noise.read_message(&message, &mut []).map_err(failed)?;
    let keys = noise.into_stateless_transport_mode().map_err(failed)?;
    let mut proof = [0; secure::TAG_LEN];
    keys.write_message(0, &[], &mut proof).map_err(failed)?;
    stream.write_all(&proof).await?;
    Ok(keys)
}
