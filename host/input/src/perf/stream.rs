//! Splits a stream of bytes into perf records.

use coretrail_code::bytes::{
    Bytes,
    compression::{UnpackBudget, UnpackError},
    fields::{Endian, FieldReader},
};

/// The record types of the kernel, of perf and of simpleperf, in that order.
pub(super) mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const AUX_OUTPUT_HW_ID: u32 = 21;
    pub const CALLCHAIN_DEFERRED: u32 = 22;

    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_EVENT_TYPE: u32 = 65;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONV: u32 = 79;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;

    pub const SIMPLEPERF: u32 = 32768;
    pub const KERNEL_SYMBOL: u32 = SIMPLEPERF + 1;
    pub const DSO: u32 = SIMPLEPERF + 2;
    pub const SYMBOL: u32 = SIMPLEPERF + 3;
    pub const SPLIT: u32 = SIMPLEPERF + 4;
    pub const SPLIT_END: u32 = SIMPLEPERF + 5;
    pub const EVENT_ID: u32 = SIMPLEPERF + 6;
}

pub(super) struct PerfRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: FieldReader<'a>,
    /// The trace that follows an AUXTRACE record.
    pub payload: &'a [u8],
    /// The stream that the record is a part of.
    pub stream: &'a Bytes,
}

impl PerfRecord<'_> {
    /// Returns where the record lies in its stream. None of its body may have been read yet.
    pub fn extent(&self) -> std::ops::Range<usize> {
        let body = self.body.rest.as_ptr().addr() - self.stream.as_ptr().addr();
        body - 8..body + self.body.rest.len() + self.payload.len()
    }
}

/// Why a stream was not read to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StreamError {
    /// The stream ends inside a record.
    Cut,
    /// The bytes at this offset are not a record.
    Damage(usize),
    /// The stream's compressed records exceed a limit.
    Refused(UnpackError),
}

/// Visits the stream's plain records, and then the records inside its compressed records.
pub(super) fn walk(
    stream: &Bytes,
    endian: Endian,
    visit: &mut impl FnMut(PerfRecord<'_>),
) -> Result<(), StreamError> {
    let mut packed = Vec::new();
    let outer = walk_plain(stream, endian, &mut packed, visit);
    if packed.is_empty() {
        return outer;
    }
    // The compressed records are pieces of one zstd stream, and a record inside can span several of
    // them.
    let (unpacked, whole) =
        match super::zstd::unpack(&packed, &mut UnpackBudget::of_records(&packed)) {
            (unpacked, None) => (unpacked, true),
            (unpacked, Some(UnpackError::Damaged)) => (unpacked, false),
            (_, Some(refusal)) => return Err(StreamError::Refused(refusal)),
        };
    let inner = walk_plain(&unpacked.into(), endian, &mut Vec::new(), visit);
    outer.and(if whole && inner.is_ok() { Ok(()) } else { Err(StreamError::Damage(stream.len())) })
}

pub(super) fn walk_plain(
    stream: &Bytes,
    endian: Endian,
    packed: &mut Vec<u8>,
    visit: &mut impl FnMut(PerfRecord<'_>),
) -> Result<(), StreamError> {
    let mut fields = FieldReader::new(stream, endian);
    let mut split = Vec::new();
    while !fields.rest.is_empty() {
        let start = fields.rest;
        let header = header(&mut fields);
        let sound = |&(kind, _, len): &(u32, u16, u64)| {
            len >= 8 && (1..256).contains(&(kind & !kind::SIMPLEPERF))
        };
        let Some((kind, misc, len)) = header.filter(sound) else {
            // If perf was run with `2>&1`, its closing messages are mixed in with the records.
            if start.starts_with(b"[ perf record") {
                fields.rest = start.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
                continue;
            }
            return Err(header
                .map_or(StreamError::Cut, |_| StreamError::Damage(stream.len() - start.len())));
        };
        let body = fields.part(len - 8);
        let whole = body.is_some();
        let mut body = body.unwrap_or(fields);
        match kind {
            kind::COMPRESSED => packed.extend(body.rest),
            kind::COMPRESSED2 => {
                let len = body.u64().unwrap_or(0);
                packed.extend(body.bytes(len).unwrap_or(body.rest));
            }
            _ if !whole => {}
            kind::AUXTRACE => {
                let payload = { body }.u64().and_then(|len| fields.bytes(len));
                visit(PerfRecord {
                    kind,
                    misc,
                    body,
                    payload: payload.unwrap_or(fields.rest),
                    stream,
                });
                payload.ok_or(StreamError::Cut)?;
            }
            // perf does not include the data in the record's size, but old versions of simpleperf
            // do.
            kind::HEADER_TRACING_DATA if len <= 16 => {
                let len = u64::from(body.u32().unwrap_or(0));
                fields.skip(len.next_multiple_of(8)).ok_or(StreamError::Cut)?;
            }
            kind::SPLIT => split.extend(body.rest),
            kind::SPLIT_END => {
                let stream = &Bytes::from(std::mem::take(&mut split));
                let mut body = FieldReader::new(stream, endian);
                if let Some((kind, misc, _)) = self::header(&mut body) {
                    visit(PerfRecord { kind, misc, body, payload: &[], stream });
                }
            }
            _ => visit(PerfRecord { kind, misc, body, payload: &[], stream }),
        }
        if !whole {
            return Err(StreamError::Cut);
        }
    }
    Ok(())
}

/// Reads a record's type, flags and length. simpleperf's own records keep the upper bits of the
/// length in the flags.
#[inline]
fn header(fields: &mut FieldReader<'_>) -> Option<(u32, u16, u64)> {
    let kind = fields.u32()?;
    let misc = fields.u16()?;
    let len = u64::from(fields.u16()?);
    Some((kind, misc, if kind >= kind::SIMPLEPERF { u64::from(misc) << 16 | len } else { len }))
}
