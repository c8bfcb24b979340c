//! Reads ETMv4 and ETE packets.

use super::features::Features;
use super::packet::{ContextUpdate, Packet};
use crate::packet::{self, Atoms, CodeAddress, Item, Reader, Stop, replace_low_bits};
use crate::{Config, Security};

/// Headers from here up are atom packets.
pub(super) const FIRST_ATOM_HEADER: u8 = 0xc0;

/// ETE's exception numbers that come without an address.
const PE_RESET: u16 = 0;
pub(super) const TRANSACTION_FAILURE: u16 = 0x18;

pub(super) const COMMIT: u8 = 0x2d;
/// The headers of Cancel and Mispredict packets.
pub(super) const FIRST_CORRECTION: u8 = 0x2e;
pub(super) const LAST_CORRECTION: u8 = 0x3f;
const IGNORE: u8 = 0x70;

/// The atoms of an atom packet.
#[inline]
pub(super) const fn atoms(header: u8) -> Atoms {
    const TABLE: [Atoms; 64] = {
        let mut table = [Atoms::NONE; 64];
        let mut index = 0;
        while index < table.len() {
            let header = FIRST_ATOM_HEADER as u32 + index as u32;
            table[index] = match header {
                0xf6..=0xf7 => Atoms::new(header, 1),
                0xd8..=0xdb => Atoms::new(header, 2),
                0xf8..=0xff => Atoms::new(header, 3),
                0xdc..=0xdf => Atoms::new([0b1110, 0b0000, 0b1010, 0b0101][index & 3], 4),
                0xd5..=0xd7 => Atoms::new([0b00000, 0b01010, 0b10101][(index & 3) - 1], 5),
                0xf5 => Atoms::new(0b11110, 5),
                _ => Atoms::executed((header & 0x1f) + 3).then(Atoms::new(!header >> 5, 1)),
            };
            index += 1;
        }
        table
    };
    TABLE[(header & 0x3f) as usize]
}

/// What the header of a Cancel or Mispredict packet says.
#[derive(Clone, Copy)]
pub(super) struct Correction {
    atoms: Atoms,
    cancel: u8,
    mispredict: bool,
    /// Whether the number of elements to cancel follows the header.
    pub has_count: bool,
}

impl Correction {
    /// `header` must lie between [`FIRST_CORRECTION`] and [`LAST_CORRECTION`].
    #[inline]
    pub fn of(header: u8) -> Self {
        const NONE: Correction =
            Correction { atoms: Atoms::NONE, cancel: 0, mispredict: true, has_count: false };
        static TABLE: [Correction; 32] = {
            let mut table = [NONE; 32];
            let mut header = FIRST_CORRECTION;
            while header <= LAST_CORRECTION {
                table[header as usize % 32] = match header {
                    0x2e..=0x2f => {
                        Correction { mispredict: header & 1 != 0, has_count: true, ..NONE }
                    }
                    0x30..=0x37 => Correction {
                        atoms: [Atoms::NONE, Atoms::E, Atoms::executed(2), Atoms::N]
                            [header as usize & 3],
                        cancel: header >> 2 & 1,
                        ..NONE
                    },
                    _ => Correction {
                        atoms: Atoms::executed(header as u32 & 1),
                        cancel: (header >> 1 & 3) + 2,
                        ..NONE
                    },
                };
                header += 1;
            }
            table
        };
        TABLE[usize::from(header) % TABLE.len()]
    }

    /// The whole packet. `count` is 0 if it has none.
    #[inline]
    pub fn packet(self, count: u32) -> Packet {
        let Self { atoms, cancel, mispredict, .. } = self;
        Packet::Correction { atoms, cancel: u32::from(cancel) + count, mispredict }
    }
}

/// How a packet gives an address. The flag is set for T32's halfword alignment.
#[derive(Clone, Copy)]
enum Form {
    Match(u8),
    Short(bool),
    Long32(bool),
    Long64(bool),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Parser {
    features: Features,
    /// The last three addresses, from the newest.
    pub(super) history: [CodeAddress; 3],
    /// The upper half of an address is dropped only after a context has said that the core is in
    /// AArch32.
    pub(super) aarch32: bool,
    timestamp: u64,
    cycle_threshold: u32,
}

impl packet::Parser for Parser {
    type Packet = Packet;

    const SYNC_ZEROS: usize = 11;

    #[inline(always)]
    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Item<Packet>, Stop> {
        match reader.byte()? {
            0x00 => Self::extension(reader),
            header @ FIRST_ATOM_HEADER.. => Ok(Item::Packet(Packet::Atoms(atoms(header)))),
            header => self.packet(header, reader).map(Item::Packet),
        }
    }

    fn reset(&mut self) {
        *self = Self::with_features(self.features);
    }
}

impl Parser {
    pub fn new(config: &Config) -> Self {
        Self::with_features(Features::new(config))
    }

    fn with_features(features: Features) -> Self {
        let history = Default::default();
        Self { features, history, aarch32: false, timestamp: 0, cycle_threshold: 0 }
    }

    fn extension(reader: &mut Reader<'_>) -> Result<Item<Packet>, Stop> {
        match reader.byte()? {
            0x03 => Ok(Item::Packet(Packet::Discard)),
            0x05 => Ok(Item::Packet(Packet::Overflow)),
            0x00 => {
                for expected in [0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80] {
                    if reader.byte()? != expected {
                        return Err(Stop::Malformed);
                    }
                }
                Ok(Item::Sync)
            }
            _ => Err(Stop::Malformed),
        }
    }

    #[inline(always)]
    fn packet(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        let features = &self.features;
        let odd = header & 1 != 0;
        Ok(match header {
            0x01 => self.trace_info(reader)?,
            0x04 => Packet::TraceOn,
            0x05 if features.function_return => Packet::FunctionReturn,
            0x06 => self.exception(reader)?,
            0x07 if !features.ete => Packet::ExceptionReturn,
            0x09 if features.instrumentation => {
                Packet::Instrumentation { el: reader.byte()? & 3, value: reader.little_endian(8)? }
            }
            0x0a if features.ete => Packet::TransactionStart,
            0x0b if features.ete => Packet::TransactionCommit,
            0x40..=0x6f if features.conditional => Self::conditional(header, reader)?,
            IGNORE if features.ignore => Packet::Ignore,
            0x71..=0x7f => Packet::Event(header & 0xf),
            0x80 => Packet::Context(None),
            0x81 => Packet::Context(Some(self.context(reader)?)),
            0x82..=0x83 => self.address_with_context(Form::Long32(odd), reader)?,
            0x85..=0x86 => self.address_with_context(Form::Long64(!odd), reader)?,
            0x88 if features.timestamp_marker => Packet::TimestampMarker,
            0x90..=0x92 => Packet::Address(self.address(Form::Match(header & 3), reader)?, None),
            0x95..=0x96 => Packet::Address(self.address(Form::Short(!odd), reader)?, None),
            0x9a..=0x9b => Packet::Address(self.address(Form::Long32(odd), reader)?, None),
            0x9d..=0x9e => Packet::Address(self.address(Form::Long64(!odd), reader)?, None),
            0xa0..=0xaf if features.q => self.q(header, reader)?,
            0xb0..=0xb9 if features.ete => {
                let form = match header {
                    0xb0..=0xb2 => Form::Match(header & 3),
                    0xb4..=0xb5 => Form::Short(odd),
                    0xb6..=0xb7 => Form::Long32(odd),
                    0xb8..=0xb9 => Form::Long64(odd),
                    _ => return Err(Stop::Malformed),
                };
                Packet::SourceAddress(self.address(form, reader)?)
            }
            _ => self.resolution_or_time(header, reader)?,
        })
    }

    /// Reads the rest of a packet that resolves speculation or tells time. Any other header counts
    /// as malformed. These packets neither use nor change the address history.
    #[inline(always)]
    pub(super) fn resolution_or_time(
        &mut self,
        header: u8,
        reader: &mut Reader<'_>,
    ) -> Result<Packet, Stop> {
        let odd = header & 1 != 0;
        Ok(match header {
            0x02..=0x03 => {
                let value = reader.timestamp(self.timestamp, 64)?;
                let mask = (1 << self.features.cycle_count_bits) - 1;
                let cycles = if odd { Some(reader.continued()? & mask) } else { None };
                self.timestamp = value;
                Packet::Timestamp { value, cycles }
            }
            0x0c..=0x1f => self.cycle_count(header, reader)?,
            COMMIT => Packet::Commit(reader.continued()?),
            FIRST_CORRECTION..=LAST_CORRECTION => {
                let correction = Correction::of(header);
                correction.packet(if correction.has_count { reader.continued()? } else { 0 })
            }
            _ => return Err(Stop::Malformed),
        })
    }

    fn trace_info(&mut self, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        let present = reader.continued()?;
        // The sections are INFO, KEY, SPEC, CYCT and ETE's commit window. A section that is absent
        // counts as zero.
        let mut sections = [0; 5];
        for (index, section) in sections.iter_mut().enumerate() {
            if present >> index & 1 != 0 {
                *section = reader.continued()?;
            }
        }
        let [info, _, speculative, cycle_threshold, _] = sections;
        self.history = Default::default();
        self.timestamp = 0;
        self.cycle_threshold = cycle_threshold;
        Ok(Packet::TraceInfo { info, speculative, cycle_threshold })
    }

    fn exception(&mut self, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        let first = reader.byte()?;
        let mut number = u16::from(first >> 1 & 0x1f);
        if first >= 0x80 {
            number |= u16::from(reader.byte()? & 0x1f) << 5;
        } else if self.features.ete && matches!(number, PE_RESET | TRANSACTION_FAILURE) {
            // The packet has one byte in place of the address, and the address history gets a zero.
            reader.byte()?;
            self.remember(CodeAddress::default());
            return Ok(Packet::ExceptionWithoutAddress(number));
        }
        Ok(Packet::Exception { number, at_target: first & 0x41 == 0x40 })
    }

    #[inline]
    fn cycle_count(&self, header: u8, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        let commits = self.features.cycle_counts_commit;
        let (commit, count) = match header {
            0x0c..=0x0d => {
                let payload = u32::from(reader.byte()?);
                let commit = match header {
                    0x0c => (payload >> 4) + 1,
                    _ => self.features.speculation_depth.saturating_sub(15 - (payload >> 4)),
                };
                (commit, Some(payload & 0xf))
            }
            0x0e..=0x0f => {
                let commit = if commits { reader.continued()? } else { 0 };
                (commit, if header == 0x0e { Some(reader.continued()?) } else { None })
            }
            _ => (u32::from(header >> 2 & 3) + 1, Some(u32::from(header & 3))),
        };
        let cycles = count.map(|count| count.saturating_add(self.cycle_threshold));
        Ok(Packet::CycleCount { cycles, commit: if commits { commit } else { 0 } })
    }

    fn conditional(header: u8, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        let (bytes, fields) = match header {
            0x40..=0x46 | 0x48..=0x4a | 0x4c..=0x4e => (0, 0),
            0x50..=0x5f | 0x6d => (1, 0),
            0x6c | 0x6e..=0x6f => (0, 1),
            0x68..=0x6b => (0, 2),
            _ => return Err(Stop::Malformed),
        };
        reader.little_endian(bytes)?;
        for _ in 0..fields {
            reader.continued()?;
        }
        Ok(Packet::Conditional)
    }

    fn q(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<Packet, Stop> {
        let form = match header & 0xf {
            index @ 0..=2 => Form::Match(index),
            kind @ 5..=6 => Form::Short(kind == 6),
            kind @ 0xa..=0xb => Form::Long32(kind == 0xb),
            0xc => return Ok(Packet::Q { instructions: Some(reader.continued()?), next: None }),
            0xf => return Ok(Packet::Q { instructions: None, next: None }),
            _ => return Err(Stop::Malformed),
        };
        let next = self.expand(form, reader)?;
        let instructions = Some(reader.continued()?);
        self.remember(next);
        Ok(Packet::Q { instructions, next: Some(next) })
    }

    /// Reads a context, which must end the packet.
    fn context(&mut self, reader: &mut Reader<'_>) -> Result<ContextUpdate, Stop> {
        let info = reader.byte()?;
        let mut id = |flag: u8, bytes: u32| match info & flag != 0 && bytes > 0 {
            true => reader.little_endian(bytes).map(|value| Some(value as u32)),
            false => Ok(None),
        };
        let vmid = id(0x40, self.features.vmid_bytes)?;
        let context_id = id(0x80, self.features.context_id_bytes)?;
        let security = match (info & 0x08 != 0, info & 0x20 != 0) {
            (false, false) => Security::Secure,
            (false, true) => Security::NonSecure,
            (true, false) => Security::Root,
            (true, true) => Security::Realm,
        };
        self.aarch32 = info & 0x10 == 0;
        Ok(ContextUpdate { el: info & 3, security, aarch64: !self.aarch32, context_id, vmid })
    }

    fn address_with_context(
        &mut self,
        form: Form,
        reader: &mut Reader<'_>,
    ) -> Result<Packet, Stop> {
        let place = self.expand(form, reader)?;
        let context = self.context(reader)?;
        self.remember(place);
        Ok(Packet::Address(place, Some(context)))
    }

    /// Reads an address, which must end the packet.
    #[inline(always)]
    fn address(&mut self, form: Form, reader: &mut Reader<'_>) -> Result<CodeAddress, Stop> {
        let place = self.expand(form, reader)?;
        self.remember(place);
        Ok(place)
    }

    #[inline(always)]
    fn expand(&self, form: Form, reader: &mut Reader<'_>) -> Result<CodeAddress, Stop> {
        let (thumb, bytes) = match form {
            Form::Match(index) => return Ok(self.history[usize::from(index)]),
            Form::Short(thumb) => (thumb, 0),
            Form::Long32(thumb) => (thumb, 4),
            Form::Long64(thumb) => (thumb, 8),
        };
        let alignment = if thumb { 1 } else { 2 };
        let first = reader.byte()?;
        let mut low = u64::from(first & 0x7f) << alignment;
        let mut bits = 7 + alignment;
        if bytes > 0 || first >= 0x80 {
            low |= u64::from(reader.byte()?) << bits;
            bits += 8;
        }
        if bytes > 0 {
            low = low & 0xffff | reader.little_endian(bytes - 2)? << 16;
            bits = 8 * bytes;
        }
        let base = if bytes > 0 && self.aarch32 { 0 } else { self.history[0].address };
        Ok(CodeAddress { address: replace_low_bits(base, low, bits), thumb })
    }

    #[inline]
    fn remember(&mut self, place: CodeAddress) {
        self.history = [place, self.history[0], self.history[1]];
    }
}
