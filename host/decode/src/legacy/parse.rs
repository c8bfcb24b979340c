//! Reads ETMv3 and PTM packets, which share most of their formats.

use super::packet::{Destination, InstructionSet, Mode, Packet, Reason};
use crate::config::{bit, field};
use crate::packet::{self, Atoms, Item, Reader, Stop, replace_low_bits};
use crate::{Config, Profile, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Features {
    ptm: bool,
    m_profile: bool,
    cycle_accurate: bool,
    context_id_bytes: u32,
    /// Whether the last byte of a compressed address uses one of its bits to announce exception
    /// bytes.
    alternative_branches: bool,
    /// I-sync has a bit for ThumbEE.
    alternative_isa: bool,
    virtualization: bool,
    timestamp_bits: u32,
    gray_timestamps: bool,
}

/// The previous values, relative to which packets are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct History {
    destination: Destination,
    hyp: bool,
    timestamp: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Parser {
    features: Features,
    history: History,
}

/// A compressed address, expanded.
struct Expanded {
    to: Destination,
    exception_follows: bool,
    /// The fifth byte, if it is in the form of ETMv3.0 that holds an exception.
    old_exception: Option<u8>,
}

impl packet::Parser for Parser {
    type Packet = Packet;

    const SYNC_ZEROS: usize = 5;

    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Item<Packet>, Stop> {
        let mut history = self.history;
        let item = match reader.byte()? {
            0 => Self::sync(reader)?,
            header => Item::Packet(self.packet(header, &mut history, reader)?),
        };
        self.history = history;
        Ok(item)
    }

    fn reset(&mut self) {
        self.history = History::default();
    }
}

impl Parser {
    pub fn new(config: &Config) -> Self {
        let registers = config.etm3;
        let ptm = config.protocol() == Protocol::Ptm;
        let minor = config.version().1;
        // PTM 1.0 has only 48-bit, Gray-coded timestamps.
        let timestamp_options = if ptm && minor == 0 { 0 } else { registers.etmccer };
        let features = Features {
            ptm,
            m_profile: config.profile() == Profile::M,
            cycle_accurate: config.cycle_counts(),
            context_id_bytes: [0, 1, 2, 4][field(registers.etmcr, 14, 2) as usize],
            alternative_branches: ptm || minor >= 4 && bit(registers.etmidr, 20),
            alternative_isa: ptm || minor >= 3,
            virtualization: bit(registers.etmccer, 26),
            timestamp_bits: if bit(timestamp_options, 29) { 64 } else { 48 },
            gray_timestamps: !bit(timestamp_options, 28),
        };
        Self { features, history: History::default() }
    }

    fn sync(reader: &mut Reader<'_>) -> Result<Item<Packet>, Stop> {
        const MOST_ZEROS: usize = 16;
        for zeros in 1..=MOST_ZEROS {
            match reader.byte()? {
                0 => {}
                0x80 if zeros >= <Self as packet::Parser>::SYNC_ZEROS => return Ok(Item::Sync),
                _ => break,
            }
        }
        Err(Stop::Malformed)
    }

    fn packet(
        &self,
        header: u8,
        history: &mut History,
        reader: &mut Reader<'_>,
    ) -> Result<Packet, Stop> {
        let Features { ptm, context_id_bytes, .. } = self.features;
        Ok(match header {
            _ if header & 1 != 0 => self.branch(header, history, reader)?,
            0x80.. if ptm => self.ptm_atoms(header, reader)?,
            0x80.. => self.p_header(header)?,
            0x04 if !ptm => Packet::CycleCount(reader.continued()?),
            0x08 => self.i_sync(None, history, reader)?,
            0x70 if !ptm => self.i_sync(Some(reader.continued()?), history, reader)?,
            0x0c => Packet::Trigger,
            0x3c => Packet::Vmid(reader.byte()?),
            0x42 | 0x46 => {
                let coded = reader.timestamp(history.timestamp, self.features.timestamp_bits)?;
                history.timestamp = coded;
                let value = if self.features.gray_timestamps { from_gray(coded) } else { coded };
                Packet::Timestamp(value, self.ptm_cycles(reader)?)
            }
            0x66 => Packet::Ignore,
            0x6e => Packet::ContextId(reader.little_endian(context_id_bytes)? as u32),
            0x72 if ptm => {
                let first = reader.byte()?;
                let Expanded { mut to, exception_follows, .. } =
                    self.expand(first, history.destination, reader)?;
                // Only a full address can have a byte after it.
                if exception_follows && reader.consumed().len() == 6 {
                    to.isa = with_alternative(to.isa, reader.byte()? & 0x40 != 0);
                }
                history.destination = to;
                Packet::WaypointUpdate(to)
            }
            0x76 => Packet::ExceptionReturn,
            0x7e if !ptm => Packet::ExceptionEntry,
            _ => return Err(Stop::Malformed),
        })
    }

    fn ptm_atoms(&self, header: u8, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        if self.features.cycle_accurate {
            let atom = if header & 2 == 0 { Atoms::E } else { Atoms::N };
            return Ok(Packet::Atoms(atom, Some(ptm_cycle_count(header, reader)?)));
        }
        // The atoms lie below a marker bit, with the newest in bit 1. A clear bit is an E.
        let payload = u32::from(header >> 1 & 0x3f);
        let len = (payload | 2).ilog2();
        Ok(Packet::Atoms(Atoms::new(!payload.reverse_bits() >> (32 - len), len), None))
    }

    fn p_header(&self, header: u8) -> Result<Packet, Stop> {
        let header = u32::from(header);
        let count = field(header, 2, 4);
        let flag = field(header, 6, 1);
        let atom = |position| Atoms::new(!header >> position, 1);
        let run = Atoms::executed(count).then(Atoms::new(0, flag));
        let pair = atom(3).then(atom(2));
        if !self.features.cycle_accurate {
            return Ok(Packet::Atoms(if header & 2 == 0 { run } else { pair }, None));
        }
        let (atoms, cycles) = match header & 0x22 {
            0x00 if run.len > 0 => (run, run.len),
            0x02 if bit(header, 4) => (atom(2), 0),
            0x02 => (pair, 1),
            0x20 => (Atoms::executed(flag), (count & 7) + 1),
            // This is how ETMv3.0 reports a cycle without an instruction.
            0x00 => (Atoms::NONE, 1),
            _ => return Err(Stop::Malformed),
        };
        Ok(Packet::Atoms(atoms, Some(cycles)))
    }

    fn branch(
        &self,
        header: u8,
        history: &mut History,
        reader: &mut Reader<'_>,
    ) -> Result<Packet, Stop> {
        let Expanded { mut to, exception_follows, old_exception } =
            self.expand(header, history.destination, reader)?;
        let mut number = 0;
        let mut cancels = false;
        let mut mode = None;
        if let Some(byte) = old_exception {
            // These are the exception numbers of later versions. The first entry stands for all the
            // exceptions that only their vector address tells apart.
            number = [13, 14, 6, 7, 5, 15, 4, 1][usize::from(byte >> 3 & 7)];
            cancels = byte & 0x40 != 0;
        } else if exception_follows {
            let first = reader.byte()?;
            number = u16::from(first >> 1 & 0xf);
            cancels = !self.features.ptm && first & 0x20 != 0;
            to.isa = with_alternative(to.isa, first & 0x40 != 0);
            if first >= 0x80 {
                let second = reader.byte()?;
                // In ETMv3, bit 6 marks the byte that tells where an instruction resumes.
                if self.features.ptm || second & 0x40 == 0 {
                    history.hyp = second & 0x20 != 0;
                    if self.features.ptm || self.features.m_profile {
                        number |= u16::from(second & 0x1f) << 4;
                    }
                    if !self.features.ptm && second >= 0x80 {
                        reader.byte()?;
                    }
                }
            }
            mode = Some(Mode { non_secure: first & 1 != 0, hyp: history.hyp });
        }
        history.destination = to;
        // If the number is 0, there was no exception, and the bytes only give a new state.
        let exception = (number != 0).then_some(number);
        Ok(Packet::Branch { to, exception, cancels, mode, cycles: self.ptm_cycles(reader)? })
    }

    fn expand(
        &self,
        first: u8,
        base: Destination,
        reader: &mut Reader<'_>,
    ) -> Result<Expanded, Stop> {
        let mut low = u64::from(first >> 1 & 0x3f);
        let mut bits = 6;
        let mut isa = base.isa;
        let mut exception_follows = false;
        let mut old_exception = None;
        let mut byte = first;
        while byte >= 0x80 && bits < 27 {
            byte = reader.byte()?;
            let width = if byte < 0x80 && self.features.alternative_branches { 6 } else { 7 };
            exception_follows = width == 6 && byte & 0x40 != 0;
            low |= u64::from(byte & ((1 << width) - 1)) << bits;
            bits += width;
        }
        if byte >= 0x80 {
            // The fifth byte gives the instruction set, and the rest of the address.
            byte = reader.byte()?;
            old_exception = (byte >= 0x80 && !self.features.ptm).then_some(byte);
            exception_follows = old_exception.is_none() && byte & 0x40 != 0;
            isa = match byte & 0x38 {
                _ if old_exception.is_some() => InstructionSet::A32,
                0x20.. => InstructionSet::Jazelle,
                0x10.. if base.isa == InstructionSet::ThumbEe => InstructionSet::ThumbEe,
                0x10.. => InstructionSet::T32,
                0x00 if !self.features.ptm => return Err(Stop::Malformed),
                _ => InstructionSet::A32,
            };
            low |= u64::from(byte) << bits;
            bits = 32;
        }
        let alignment = match isa {
            InstructionSet::A32 => 2,
            InstructionSet::T32 | InstructionSet::ThumbEe => 1,
            InstructionSet::Jazelle => 0,
        };
        let address = replace_low_bits(base.address.into(), low << alignment, bits + alignment);
        let to = Destination { address: address as u32, isa };
        Ok(Expanded { to, exception_follows, old_exception })
    }

    fn i_sync(
        &self,
        mut cycles: Option<u32>,
        history: &mut History,
        reader: &mut Reader<'_>,
    ) -> Result<Packet, Stop> {
        let Features { ptm, context_id_bytes, .. } = self.features;
        let (address, info, context_id);
        if ptm {
            address = reader.little_endian(4)? as u32;
            info = u32::from(reader.byte()?);
            if field(info, 5, 2) != 0 {
                cycles = self.ptm_cycles(reader)?;
            }
            context_id = reader.little_endian(context_id_bytes)? as u32;
        } else {
            context_id = reader.little_endian(context_id_bytes)? as u32;
            info = u32::from(reader.byte()?);
            address = reader.little_endian(4)? as u32;
        }
        let mut at = if !ptm && bit(info, 4) {
            Destination { address, isa: InstructionSet::Jazelle }
        } else {
            let isa = if bit(address, 0) { InstructionSet::T32 } else { InstructionSet::A32 };
            let isa = with_alternative(isa, self.features.alternative_isa && bit(info, 2));
            Destination { address: address & !1, isa }
        };
        if !ptm && bit(info, 7) {
            // That address was of a load or store that is still in progress. The address of the
            // current instruction follows.
            at = self.expand(reader.byte()?, at, reader)?.to;
        }
        history.destination = at;
        history.hyp = self.features.virtualization && bit(info, 1);
        let reasons = [Reason::Periodic, Reason::TraceOn, Reason::Overflow, Reason::DebugExit];
        Ok(Packet::ISync {
            at,
            reason: reasons[field(info, 5, 2) as usize],
            mode: Mode { non_secure: bit(info, 3), hyp: history.hyp },
            context_id: (context_id_bytes > 0).then_some(context_id),
            cycles,
        })
    }

    /// The count that ends a packet of a cycle-accurate PTM.
    fn ptm_cycles(&self, reader: &mut Reader<'_>) -> Result<Option<u32>, Stop> {
        if !(self.features.ptm && self.features.cycle_accurate) {
            return Ok(None);
        }
        ptm_cycle_count(reader.byte()?, reader).map(Some)
    }
}

fn ptm_cycle_count(first: u8, reader: &mut Reader<'_>) -> Result<u32, Stop> {
    let mut count = u32::from(first >> 2 & 0xf);
    let mut more = first & 0x40 != 0;
    for shift in [4, 11, 18, 25] {
        if more {
            let byte = reader.byte()?;
            count |= u32::from(byte & 0x7f) << shift;
            more = byte >= 0x80;
        }
    }
    Ok(count)
}

/// Applies the AltISA bit, which tells ThumbEE from Thumb.
fn with_alternative(isa: InstructionSet, alternative: bool) -> InstructionSet {
    match isa {
        InstructionSet::T32 if alternative => InstructionSet::ThumbEe,
        InstructionSet::ThumbEe if !alternative => InstructionSet::T32,
        _ => isa,
    }
}

fn from_gray(coded: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(coded, |value, shift| value ^ value >> shift)
}
