//! Unpacks one frame of samples, and completes their stacks.

use coretrail_code::{
    bytes::Bytes,
    elf::ElfMachine,
    unwind::{Cut, Registers, SampledStack, Unwinder},
};
use coretrail_decode::Address;
use coretrail_format::{
    capture::{Frame, FrameHeader},
    records::{BatchSample, SampleBatch, TakenBranch},
};
use rustc_hash::FxHashMap;

use crate::model::{DecodedSamples, EventId, Sample, SampledBranch, UnwindContext};

/// A frame of samples that passed its checks when the capture was opened.
pub(super) struct PackedSamples {
    pub header: FrameHeader,
    pub payload: Bytes,
}

impl PackedSamples {
    pub fn unpack(&self, context: UnwindContext<'_>, unwinder: &mut Unwinder) -> DecodedSamples {
        let data = Frame::new(self.header, &self.payload).and_then(|frame| frame.data());
        let data = data.unwrap_or_default();
        let packed = SampleBatch::decode(&data).unwrap_or_default();

        let machine = ElfMachine::named(&context.device.machine).unwrap_or(ElfMachine::Aarch64);
        let mut batch = DecodedSamples::default();
        let mut with_callers = FxHashMap::default();
        let mut recorded = vec![None; packed.frames.len()];
        batch.branches.extend(packed.branches.iter().map(
            |&TakenBranch { from, to, mispredicted }| SampledBranch {
                from: Address(from),
                to: Address(to),
                mispredicted,
            },
        ));
        batch.list.reserve_exact(packed.samples.len());
        for sample in &packed.samples {
            let &BatchSample { event, cpu, pid, tid, time, period, frame, link, copy, branches } =
                sample;
            let space = || context.space(pid, tid, time);
            let stack = match copy {
                Some(copy) => {
                    let mut stack = stack(&packed, frame);
                    let copy = &packed.copies[copy as usize];
                    match Registers::new(machine, &copy.registers) {
                        Some(registers) => {
                            unwinder.unwind(space(), &registers, copy.bytes, &mut stack)
                        }
                        None => stack.cut = Some(Cut::Unsupported),
                    }
                    batch.intern(&stack)
                }
                None if link == 0 => *recorded[frame as usize]
                    .get_or_insert_with(|| batch.add(stack(&packed, frame))),
                None => *with_callers.entry((space().view, frame, link)).or_insert_with(|| {
                    let mut stack = stack(&packed, frame);
                    unwinder.add_leaf_caller(space(), link, &mut stack);
                    batch.add(stack)
                }),
            };
            let cpu = Some(cpu);
            let branches = branches[0]..branches[1];
            let event = EventId(event);
            batch.list.push(Sample {
                time,
                period,
                pid,
                tid,
                cpu,
                event,
                stack,
                branches,
                operation: None,
            });
        }
        batch
    }
}

fn stack(packed: &SampleBatch<'_>, innermost: u32) -> SampledStack {
    let outward = || packed.stack(innermost);
    let mut frames = Vec::with_capacity(outward().count());
    frames.extend(outward().map(|frame| Address(frame.address)));
    let kernel_frames = outward().take_while(|frame| frame.kernel).count();
    let cut = packed.frames[innermost as usize].cut.then_some(Cut::KernelLimit);
    SampledStack { frames: frames.into(), kernel_frames, marks: Vec::new(), cut }
}
