//! Reads sample records into a batch.

use std::ops::Range;

use coretrail_code::{
    bytes::{Bytes, fields::FieldReader},
    unwind::{Cut, FrameMark, SampledStack},
};
use coretrail_decode::Address;
use rustc_hash::FxHashMap;

use super::{
    events::{EventAttr, Events, bit_fields, field::*},
    stream::PerfRecord,
};
use crate::model::{DecodedSamples, EventId, Sample, SampledBranch};

/// Values from this one up are not addresses but markers in a call chain. They say whose frames
/// follow.
const CONTEXT_MAX: u64 = -4095_i64 as u64;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER_DEFERRED: u64 = -640_i64 as u64;
/// The default of `kernel.perf_event_max_stack`.
const MAX_STACK: usize = 127;
/// The sizes that the branch stacks of CPUs have.
const BRANCH_STACK_SIZES: [usize; 4] = [8, 16, 32, 64];

/// A sample's user registers and the top of its user stack.
pub(super) struct CopiedStack {
    /// The samples that share this copy. There is one, or one for each event of a group.
    pub samples: Range<usize>,
    pub is_64_bit: bool,
    pub register_mask: u64,
    pub registers: Bytes,
    pub stack: Option<Bytes>,
}

/// What has to be known about the whole file in order to read the call stack of one sample.
#[derive(Clone, Copy, Default)]
pub(super) struct ChainDialect {
    /// Whether return addresses were moved back into their call instructions, as simpleperf does.
    /// That has to be undone, because reports do it again.
    pub callers_are_adjusted: bool,
    pub is_x86: bool,
    /// The most calls that any sample's branch stack holds.
    pub most_branch_calls: usize,
}

#[derive(Default)]
pub(super) struct SampleReader {
    /// The samples so far. Their event IDs are indices into [`Events::attrs`].
    pub batch: DecodedSamples,
    pub dialect: ChainDialect,
    pub copied: Vec<CopiedStack>,
    pub lowest_kernel_address: Option<u64>,
    pub in_guests: u64,
    stack: SampledStack,
    /// The last count of each event ID, for groups whose leader takes the samples for all members.
    pub counts: FxHashMap<u64, u64>,
    /// The samples whose user frames come in a later record, by the cookie of that record.
    pub deferred: FxHashMap<u64, Vec<usize>>,
}

impl SampleReader {
    /// Reads one sample record. `clock` gets the record's time, if it has one, and returns the time
    /// for the sample.
    pub fn read(
        &mut self,
        record: &PerfRecord<'_>,
        event: usize,
        events: &Events,
        clock: impl FnOnce(Option<u64>) -> u64,
    ) -> Option<()> {
        let mut body = record.body;
        let attr = &events.attrs[event];
        let mut word = |field| if attr.has(field) { body.part(8).map(Some) } else { Some(None) };
        let number = |word: Option<FieldReader<'_>>| word?.u64();
        word(IDENTIFIER)?;
        let ip = number(word(IP)?).unwrap_or(0);
        let thread = word(TID)?.and_then(|mut ids| ids.u32().zip(ids.u32()));
        let time = number(word(TIME)?);
        for unused in [ADDR, ID, STREAM_ID] {
            word(unused)?;
        }
        let cpu = word(CPU)?.and_then(|mut cpu| cpu.u32()).filter(|&cpu| cpu != u32::MAX);
        let period =
            number(word(PERIOD)?).unwrap_or(if attr.rate_is_frequency() { 1 } else { attr.rate });
        let members = if attr.has(READ) { self.group(attr, &mut body, events)? } else { None };
        let chain = if attr.has(CALLCHAIN) { array(&mut body, 8)? } else { body.part(0)? };
        if attr.has(RAW) {
            let len = body.u32()?;
            body.skip(len.into())?;
        }
        let first_branch = self.batch.branches.len() as u32;
        if attr.has(BRANCH_STACK) {
            self.branches(attr, &mut body)?;
        }

        let cookie = self.chain(attr, record.misc, ip, chain);
        if attr.has_calls_as_branches() {
            self.calls_from_branches(first_branch as usize);
        }
        let first = self.batch.list.len();
        // simpleperf may have unwound the copy itself.
        let is_unwound = self.stack.frames.len() > self.stack.kernel_frames + 1;
        let wants_link = !attr.has(STACK_USER)
            && attr.has(CALLCHAIN)
            && !attr.has_calls_as_branches()
            && !self.dialect.callers_are_adjusted;
        // Samples without thread IDs are all attributed to one unknown thread.
        let (pid, tid) = thread.unwrap_or((u32::MAX - 1, u32::MAX - 1));
        let stack = self.batch.intern(&self.stack);
        let time = clock(time);
        let branches = first_branch..self.batch.branches.len() as u32;
        let sample = Sample {
            time,
            period,
            pid,
            tid,
            cpu,
            event: EventId(event as u32),
            stack,
            branches,
            operation: None,
        };
        match members {
            None => self.batch.list.push(sample),
            Some(members) => {
                let member =
                    |(event, period)| Sample { event: EventId(event), period, ..sample.clone() };
                self.batch.list.extend(members.into_iter().map(member));
            }
        }
        if attr.has(REGS_USER) && (wants_link || attr.has(STACK_USER) && !is_unwound) {
            self.copied.extend(copied(first..self.batch.list.len(), attr, body, record.stream));
        }
        if let Some(cookie) = cookie {
            self.deferred.entry(cookie).or_default().extend(first..self.batch.list.len());
        }
        Some(())
    }

    /// Reads the counts in a sample. If they are a group's and have IDs, it returns each event that
    /// counted since the last sample, and by how much. The outer `None` means that the record is
    /// malformed.
    fn group(
        &mut self,
        attr: &EventAttr,
        body: &mut FieldReader<'_>,
        events: &Events,
    ) -> Option<Option<Vec<(u32, u64)>>> {
        let [enabled, running, id, group, lost] =
            [0, 1, 2, 3, 4].map(|bit| attr.read_format >> bit & 1);
        let times = (enabled + running) * 8;
        let count = if group == 1 { body.u64()? } else { 1 };
        body.skip(times * group)?;
        let mut members = Vec::new();
        for _ in 0..count {
            let value = body.u64()?;
            body.skip(times * (1 - group))?;
            if let Some(id) = body.part(id * 8)?.u64() {
                let grown = value.saturating_sub(self.counts.insert(id, value).unwrap_or(0));
                members.extend(
                    events
                        .with_id(Some(id))
                        .filter(|_| grown > 0)
                        .map(|event| (event as u32, grown)),
                );
            }
            body.skip(lost * 8)?;
        }
        Some((id == 1 && group == 1).then_some(members))
    }

    fn branches(&mut self, attr: &EventAttr, body: &mut FieldReader<'_>) -> Option<()> {
        let [has_index, has_counters] = [17, 19].map(|bit| attr.branch_sample_type >> bit & 1);
        let count = body.u64()?;
        body.skip(has_index * 8)?;
        let mut entries = body.part(count.checked_mul(24)?)?;
        while let (Some(from), Some(to), Some(flags)) =
            (entries.u64(), entries.u64(), bit_fields(&mut entries))
        {
            if (from, to) != (0, 0) {
                self.batch.branches.push(SampledBranch {
                    from: Address(from),
                    to: Address(to),
                    mispredicted: flags & 1 != 0,
                });
            }
        }
        body.skip(has_counters * count * 8)
    }

    /// Moves the branches from `first` onwards, which are calls, to the user frames of `self.stack`.
    fn calls_from_branches(&mut self, first: usize) {
        let calls = self.batch.branches.drain(first..);
        let stack = &mut self.stack;
        let Some(innermost) = calls.as_slice().first() else { return };
        // For a sample in the kernel, the chain may lack the user's address. The target of the last
        // call is then at least in the right function.
        stack.frames.resize(stack.kernel_frames + 1, innermost.to);
        let most = &mut self.dialect.most_branch_calls;
        *most = calls.len().max(*most);
        let is_full = calls.len() == *most && BRANCH_STACK_SIZES.contains(most);
        stack.cut = is_full.then_some(Cut::BranchStackFull);
        calls.for_each(|call| stack.push(call.from, Some(FrameMark::Exact)));
    }

    /// Fills `self.stack`. If the user frames were deferred, it returns their cookie.
    fn chain(
        &mut self,
        attr: &EventAttr,
        misc: u16,
        ip: u64,
        mut chain: FieldReader<'_>,
    ) -> Option<u64> {
        let SampledStack { frames, kernel_frames, marks, cut } = &mut self.stack;
        let ChainDialect { callers_are_adjusted, is_x86, .. } = self.dialect;
        let mut in_kernel = misc & 7 == 1;
        frames.clear();
        marks.clear();
        // A guest's addresses are dropped, because the host's mappings would give them wrong names.
        if matches!(misc & 7, 4 | 5) {
            self.in_guests += 1;
            frames.push(Address(0));
            *kernel_frames = 0;
            *cut = None;
            return None;
        }
        frames.push(Address(ip));
        *kernel_frames = usize::from(in_kernel);
        let mut is_caller = false;
        let mut depth = 0;
        let mut cookie = None;
        while let Some(address) = chain.u64() {
            if address == CONTEXT_USER_DEFERRED {
                cookie = chain.u64();
            } else if address >= CONTEXT_MAX {
                in_kernel = address == CONTEXT_KERNEL;
                is_caller = false;
            } else {
                // The first entry of the chain repeats the sampled address, or gives the address
                // that the sample skidded to.
                let repeats_ip = depth == 0
                    && (address == ip
                        || !callers_are_adjusted && in_kernel == (*kernel_frames == 1));
                if !repeats_ip && address != 0 {
                    *kernel_frames += usize::from(in_kernel && *kernel_frames == frames.len());
                    let is_caller = is_caller || depth == 0 && in_kernel == (misc & 7 == 1);
                    frames.push(Address(match is_caller && callers_are_adjusted {
                        true if is_x86 => address + 1,
                        true => (address & !1) + 2,
                        false => address,
                    }));
                }
                is_caller = true;
                depth += 1;
            }
        }
        let limit = if attr.max_stack == 0 { MAX_STACK } else { attr.max_stack.into() };
        *cut = (depth == limit || cookie.is_some()).then_some(Cut::KernelLimit);
        let lowest = frames[..*kernel_frames]
            .iter()
            .map(|frame| frame.0)
            .filter(|&address| address >= 1 << 30)
            .min();
        self.lowest_kernel_address = lowest.into_iter().chain(self.lowest_kernel_address).min();
        cookie
    }

    /// Adds the user frames that the kernel collected on its way back to user code.
    pub fn deferred_chain(&mut self, mut body: FieldReader<'_>) -> Option<()> {
        let cookie = body.u64()?;
        let mut chain = array(&mut body, 8)?;
        let user = std::iter::from_fn(|| chain.u64()).filter(|&address| address < CONTEXT_MAX);
        let user: Vec<Address> = user.map(Address).collect();
        for sample in self.deferred.remove(&cookie).unwrap_or_default() {
            let mut stack = self.batch.stack(self.batch.list[sample].stack).clone();
            if !user.is_empty() {
                stack.frames.truncate(stack.kernel_frames);
                stack.frames.extend_from_slice(&user);
                stack.cut = (user.len() == MAX_STACK).then_some(Cut::KernelLimit);
            }
            self.batch.list[sample].stack = self.batch.intern(&stack);
        }
        Some(())
    }
}

/// Reads a count, and then that many items.
fn array<'a>(body: &mut FieldReader<'a>, item_len: u64) -> Option<FieldReader<'a>> {
    let count = body.u64()?;
    body.part(count.checked_mul(item_len)?)
}

fn copied(
    samples: Range<usize>,
    attr: &EventAttr,
    mut body: FieldReader<'_>,
    stream: &Bytes,
) -> Option<CopiedStack> {
    let abi = body.u64().filter(|&abi| abi != 0)?;
    let registers = stream.share(body.bytes(u64::from(attr.user_registers.count_ones()) * 8)?);
    let mut stack = None;
    if attr.has(STACK_USER) {
        let mut room = array(&mut body, 1).filter(|room| !room.rest.is_empty())?;
        stack = Some(stream.share(room.bytes(body.u64()?)?));
    }
    Some(CopiedStack {
        samples,
        is_64_bit: abi == 2,
        register_mask: attr.user_registers,
        registers,
        stack,
    })
}
