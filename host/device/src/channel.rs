//! The connection to an agent. It encrypts the bytes where that is needed, sends heartbeats, and
//! notices when the agent falls silent.

use std::{io, sync::Arc, time::Duration};

use coretrail_format::capture::push_control;
use coretrail_protocol::control::{FrameSplitter, HEARTBEAT, Heartbeat, SILENCE_LIMIT, secure};
use snow::StatelessTransportState;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};

use crate::transport::{AgentStream, Carrier};

pub(crate) struct AgentChannel {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    decryptor: Option<Decryptor>,
    writer: Option<mpsc::UnboundedSender<Vec<u8>>>,
    carrier: Option<Carrier>,
    /// The task that ends the carrier and returns its error output.
    ending: Option<JoinHandle<String>>,
    /// When bytes last arrived.
    heard: Instant,
    /// How long the agent may be silent before the link counts as lost.
    pub patience: Duration,
    pub splitter: FrameSplitter,
}

impl AgentChannel {
    pub fn new(stream: AgentStream) -> Self {
        let keys = stream.keys.map(Arc::new);
        let (writer, queue) = mpsc::unbounded_channel();
        tokio::spawn(write_queued(queue, stream.writer, keys.clone()));
        Self {
            reader: stream.reader,
            decryptor: keys.map(|keys| Decryptor { keys, nonce: 0, sealed: Vec::new() }),
            writer: Some(writer),
            carrier: stream.carrier,
            ending: None,
            heard: Instant::now(),
            patience: SILENCE_LIMIT,
            splitter: FrameSplitter::default(),
        }
    }

    /// Queues whole frames for sending. If writing fails, the next read reports it.
    pub fn send(&self, frames: Vec<u8>) {
        if let Some(writer) = &self.writer {
            let _ = writer.send(frames);
        }
    }

    /// Reads some bytes into the splitter. This future is safe to cancel.
    pub async fn fill(&mut self) -> io::Result<()> {
        let read = async {
            match &mut self.decryptor {
                Some(decryptor) => {
                    decryptor.sealed.reserve(256 << 10);
                    self.reader.read_buf(&mut decryptor.sealed).await
                }
                None => self.reader.read(self.splitter.space()).await,
            }
        };
        let seconds = self.patience.as_secs();
        let silent = |_| io::Error::other(format!("nothing was received for {seconds} seconds"));
        let len = timeout_at(self.heard + self.patience, read).await.map_err(silent)??;
        self.heard = Instant::now();
        match &mut self.decryptor {
            _ if len == 0 => return Err(io::Error::other("the connection was closed")),
            Some(decryptor) => decryptor.open(&mut self.splitter)?,
            None => self.splitter.filled(len),
        }
        Ok(())
    }

    /// Works like [`close`](Self::close), for a link that has failed. Neither this call nor a later
    /// one waits for the agent.
    pub async fn abandon(&mut self) -> String {
        self.reader = Box::new(tokio::io::empty());
        self.close(Duration::ZERO).await
    }

    /// Closes the link, and gives the agent up to `grace` to restore the device's settings. Returns
    /// the error output of the program that carried the stream. This future is safe to cancel.
    pub async fn close(&mut self, grace: Duration) -> String {
        self.writer = None;
        let _ = timeout(grace, tokio::io::copy(&mut self.reader, &mut tokio::io::sink())).await;
        if let Some(carrier) = self.carrier.take() {
            self.ending = Some(tokio::spawn(carrier.end()));
        }
        let Some(ending) = &mut self.ending else { return String::new() };
        let complaint = ending.await.unwrap_or_default();
        self.ending = None;
        complaint
    }
}

struct Decryptor {
    keys: Arc<StatelessTransportState>,
    nonce: u64,
    sealed: Vec<u8>,
}

impl Decryptor {
    fn open(&mut self, splitter: &mut FrameSplitter) -> io::Result<()> {
        let mut rest = &self.sealed[..];
        while let Some((len, after)) = rest.split_first_chunk()
            && let Some((record, after)) = after.split_at_checked(u16::from_be_bytes(*len).into())
        {
            let opened = self.keys.read_message(self.nonce, record, splitter.space());
            splitter.filled(
                opened
                    .map_err(|_| io::Error::other("the encrypted data was altered in transit"))?,
            );
            self.nonce += 1;
            rest = after;
        }
        self.sealed.drain(..self.sealed.len() - rest.len());
        Ok(())
    }
}

async fn write_queued(
    mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    mut writer: Box<dyn AsyncWrite + Send + Unpin>,
    keys: Option<Arc<StatelessTransportState>>,
) -> io::Result<()> {
    let mut heartbeat = Vec::new();
    push_control(&Heartbeat, &[], &mut heartbeat);
    let mut nonce = secure::FIRST_HOST_NONCE;
    while let Some(frames) =
        timeout(HEARTBEAT, queue.recv()).await.unwrap_or_else(|_| Some(heartbeat.clone()))
    {
        let Some(keys) = &keys else {
            writer.write_all(&frames).await?;
            writer.flush().await?;
            continue;
        };
        for piece in frames.chunks(secure::MAX_PLAIN) {
            let mut record = vec![0; 2 + piece.len() + secure::TAG_LEN];
            let len = keys.write_message(nonce, piece, &mut record[2..]);
            let len = len.map_err(|error| io::Error::other(error.to_string()))?;
            record[..2].copy_from_slice(&(len as u16).to_be_bytes());
            nonce += 1;
            writer.write_all(&record).await?;
        }
    }
    writer.shutdown().await
}
