//! Writes the packets of a Perfetto trace.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::fields::{event, interned, packet, process, thread, trace, track};
use crate::timeline::{naming::TrackOwner, protobuf::ProtobufMessage};

/// All packets belong to this one sequence, so they share their interned data. A system trace numbers its
/// own from 1, so this one stays apart when the two files are joined.
const SEQUENCE_ID: u32 = 0x3fff;

pub(super) struct PacketWriter<'a, W> {
    out: &'a mut W,
    buffer: ProtobufMessage,
    tracks: u64,
    /// What is added to every time, with wrapping, to put it on the clock of a system trace.
    pub origin: u64,
    /// Maps each process ID to the UUID of its track.
    processes: FxHashMap<u32, u64>,
    /// Maps each thread ID to the UUID of its track.
    pub threads: FxHashMap<u32, u64>,
}

impl<'a, W: Write> PacketWriter<'a, W> {
    pub fn new(out: &'a mut W) -> Self {
        let mut buffer = ProtobufMessage::default();
        buffer.message(trace::PACKET, |first| {
            first.number(packet::SEQUENCE, SEQUENCE_ID).number(packet::FLAGS, packet::CLEARS_STATE);
        });
        Self {
            out,
            buffer,
            tracks: 0,
            origin: 0,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn packet(&mut self, fill: impl FnOnce(&mut ProtobufMessage)) {
        self.buffer.message(trace::PACKET, |packet| {
            fill(
                packet
                    .number(packet::SEQUENCE, SEQUENCE_ID)
                    .number(packet::FLAGS, packet::NEEDS_STATE),
            );
        });
    }

    #[inline]
    pub fn event(
        &mut self,
        time: u64,
        track: u64,
        kind: u32,
        more: impl FnOnce(&mut ProtobufMessage),
    ) {
        let time = time.wrapping_add(self.origin);
        self.packet(|packet| {
            packet.number(packet::TIMESTAMP, time).message(packet::TRACK_EVENT, |event| {
                more(event.number(event::TYPE, kind).number(event::TRACK, track));
            });
        });
    }

    pub fn intern(&mut self, table: u32, id: u64, fill: impl FnOnce(&mut ProtobufMessage)) {
        self.packet(|packet| {
            packet.message(packet::INTERNED, |data| {
                data.message(table, |entry| fill(entry.number(interned::ID, id)));
            });
        });
    }

    pub fn track(&mut self, fill: impl FnOnce(&mut ProtobufMessage)) -> u64 {
        self.tracks += 1;
        let uuid = self.tracks;
        self.packet(|packet| {
            packet.message(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)));
        });
        uuid
    }

    pub fn track_of(&mut self, TrackOwner { pid, tid, process, thread }: TrackOwner) -> u64 {
        let known = self.processes.get(&pid).copied();
        let parent = known.unwrap_or_else(|| {
            self.track(|track| match pid {
                0 => _ = track.text(track::NAME, &process),
                _ => {
                    _ = track.message(track::PROCESS, |it| {
                        _ = it.number(process::PID, pid).text(process::NAME, &process)
                    })
                }
            })
        });
        self.processes.insert(pid, parent);
        // Perfetto has one track for each thread ID. After an exec, the second program gets a named
        // track instead, so that its slices stay apart from those of the first.
        if tid != 0 && !self.threads.contains_key(&tid) {
            let uuid = self.track(|track| {
                track.message(track::THREAD, |it| {
                    it.number(thread::PID, pid)
                        .number(thread::TID, tid)
                        .text(thread::NAME, &thread);
                });
            });
            *self.threads.entry(tid).or_insert(uuid)
        } else {
            let name = if tid == 0 { thread } else { format!("{thread} {tid}") };
            self.track(|track| _ = track.number(track::PARENT, parent).text(track::NAME, &name))
        }
    }

    /// Writes the buffer to the output, if it holds at least `least` bytes.
    #[inline]
    pub fn spill(&mut self, least: usize) -> io::Result<()> {
        if self.buffer.0.len() >= least {
            self.out.write_all(&self.buffer.0)?;
            self.buffer.0.clear();
        }
        Ok(())
    }
}
