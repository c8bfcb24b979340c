//! Writes frames, and batches the side-band as the agent does.

use std::io::{self, Write};

use coretrail_format::{
    capture::{Framer, Record},
    records::Sideband,
};

const SIDEBAND_BATCH: usize = 4096;

pub struct Capture<W> {
    out: W,
    framer: Framer,
    frame: Vec<u8>,
    pub sideband: Sideband,
    pub written: u64,
    pub time: u64,
}

impl<W: Write> Capture<W> {
    pub fn start(out: W) -> Self {
        let mut frame = Vec::new();
        let framer = Framer::start([1; 16], &mut frame);
        // A day after boot.
        Self { out, framer, frame, sideband: Sideband::default(), written: 0, time: 86_400 << 30 }
    }

    pub fn push(&mut self, record: &impl Record, data: &[u8]) -> io::Result<()> {
        self.framer.push(record, data, &mut self.frame);
        self.written += self.frame.len() as u64;
        self.out.write_all(&self.frame)?;
        self.frame.clear();
        Ok(())
    }

    pub fn tick(&mut self) -> u64 {
        self.time += 5000;
        self.time
    }

    pub fn send_sideband(&mut self) -> io::Result<()> {
        let batch = std::mem::take(&mut self.sideband);
        self.push(&batch, &[])
    }

    pub fn send_sideband_if_full(&mut self) -> io::Result<()> {
        let Sideband { maps, forks, comms, exits, switches, .. } = &self.sideband;
        let records = maps.len() + forks.len() + comms.len() + exits.len() + switches.len();
        if records >= SIDEBAND_BATCH { self.send_sideband() } else { Ok(()) }
    }
}
