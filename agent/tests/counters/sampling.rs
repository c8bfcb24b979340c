use std::rc::Rc;

use coretrail_agent::{
    counters::EventSampler,
    device::Device,
    kernel::{
        abi::{kind, misc, record, sample},
        played::{KernelCall, PlayedEvent, errno},
    },
    link::Link,
    workload::ObservedTarget,
};
use coretrail_format::{
    capture::{CaptureItem, CaptureReader, Frame, Record},
    records::{SampleBatch, SampleLoss, SampledEvent, Samples, SymbolText},
};
use coretrail_protocol::options::record::RecordOptions;

use super::*;

const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;

/// Samples all CPUs, lets `play` act on the events that stay open, and gives the capture.
fn record(kernel: &PlayedKernel, flags: &str, play: impl FnOnce(&[Rc<PlayedEvent>])) -> Vec<u8> {
    let options: RecordOptions = parse(&format!("-a {flags}"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("capture.trail");
    let link = Link::to_file(&path).unwrap();
    let target =
        ObservedTarget::resolve(kernel, &Device::discover(kernel), &options.target).unwrap();
    let mut sampler = EventSampler::open(kernel, &options.sampling, &target).unwrap();
    link.begin().unwrap();
    sampler.start(&link).unwrap();
    play(&kernel.events().into_iter().filter(|event| event.enabled.get()).collect::<Vec<_>>());
    sampler.finish(&link);
    link.finish().unwrap();
    std::fs::read(path).unwrap()
}

fn frames<R: Record>(capture: &[u8]) -> Vec<Frame<'_>> {
    let frame = |item| if let CaptureItem::Frame(frame) = item { Some(frame) } else { None };
    CaptureReader::new(capture).unwrap().filter_map(frame).filter(Frame::is::<R>).collect()
}

fn records<R: Record>(capture: &[u8]) -> Vec<R> {
    frames::<R>(capture).iter().map(|frame| frame.record().unwrap()).collect()
}

fn push(event: &PlayedEvent, kind: u32, misc: u16, words: &[u64]) {
    assert!(event.push(
        kind,
        misc,
        &words.iter().flat_map(|w| w.to_ne_bytes()).collect::<Vec<_>>()
    ));
}

#[test]
fn each_cpu_is_sampled_on_its_own_pmu_and_losses_are_counted() {
    let kernel = big_little();
    let symbols = [
        "1000 T unused",
        "2000 T caller",
        "3000 t hot",
        "3000 T alias",
        "4000 T next",
        "4000 t next_alias",
        "5000 T far",
    ];
    kernel.file("/proc/kallsyms", symbols.map(|line| format!("ffff00000000{line}\n")).concat());
    let (hot, after_call) = (0xffff_0000_0000_3010, 0xffff_0000_0000_3000);
    let capture = record(&kernel, "-g", |events| {
        let places: Vec<_> = events.iter().map(|event| (event.cpu, event.attr.kind)).collect();
        assert_eq!(places, [(0, LITTLE), (1, LITTLE), (2, BIG), (3, BIG)]);
        let chain = [6, CONTEXT_KERNEL, hot, after_call, CONTEXT_USER, 0x400, 0x500];
        // With frame pointers, only the link register (x30) is sampled.
        assert_eq!(events[2].attr.sample_regs_user, 1 << 30);
        let registers = [2, 0x480];
        let words = [&[hot, 8 << 32 | 7, 1000, 333][..], &chain, &registers].concat();
        push(&events[2], record::SAMPLE, misc::KERNEL, &words);
        push(&events[2], record::LOST, 0, &[1, 40]);
        push(&events[0], record::THROTTLE, 0, &[0; 3]);
        // Two more were lost, for which no record found room.
        *events[2].words.borrow_mut() = vec![9999, 1, 42];
    });
    let data = frames::<Samples>(&capture)[0].data().unwrap();
    let batch = SampleBatch::decode(&data).unwrap();
    let [sample] = batch.samples[..] else { panic!("{batch:?}") };
    assert_eq!(
        (sample.cpu, sample.pid, sample.tid, sample.period, sample.link),
        (2, 7, 8, 333, 0x480)
    );
    let stack: Vec<_> =
        batch.stack(sample.frame).map(|frame| (frame.address, frame.kernel)).collect();
    assert_eq!(stack, [(hot, true), (after_call, true), (0x400, false), (0x500, false)]);
    let loss = SampleLoss { event: 0, full_ring: 42, slow_link: 0, throttled: 1 };
    assert_eq!(records::<SampleLoss>(&capture), [loss]);

    let text = String::from_utf8(frames::<SymbolText>(&capture)[0].data().unwrap().into()).unwrap();
    let names: Vec<_> = text.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    assert_eq!(names, ["caller", "hot", "alias", "next", "next_alias"]);
}

#[test]
fn linux_2_6_32_samples_without_what_it_does_not_know() {
    let kernel = PlayedKernel::new(1);
    kernel.on(|_, call| match call {
        KernelCall::Open(event) if event.attr.sample_regs_user != 0 => errno(libc::E2BIG),
        KernelCall::Open(event) => {
            let attr = event.attr;
            let unknown = attr.flags >> 15 | attr.sample_type >> 11 | attr.read_format >> 4;
            if unknown != 0 { errno(libc::EINVAL) } else { Ok(()) }
        }
        _ => Ok(()),
    });
    let capture = record(&kernel, "-e cycles:uppH --call-graph dwarf", |events| {
        push(
            &events[0],
            record::SAMPLE,
            misc::USER,
            &[0x400, 7, 1000, 333, 3, CONTEXT_USER, 0x400, 0x500],
        );
    });
    let data = frames::<Samples>(&capture)[0].data().unwrap();
    assert_eq!(SampleBatch::decode(&data).unwrap().frames.len(), 2);
    let findings = records::<Finding>(&capture);
    assert_eq!(codes(&findings), ["feature-dropped"]);
    for lost in ["PERF_FORMAT_LOST", "stack copies", "user registers", "G and H", "modifier p"] {
        assert!(findings[0].message.contains(lost), "{}", findings[0]);
    }
}

#[test]
fn only_the_feature_that_is_refused_is_given_up() {
    let kernel = PlayedKernel::new(1);
    kernel.on(|_, call| match call {
        KernelCall::Open(event) if event.attr.flags >> 15 & 3 != 0 => errno(libc::EOPNOTSUPP),
        _ => Ok(()),
    });
    let capture = record(&kernel, "-e cycles:p --call-graph dwarf", |events| {
        assert_ne!(events[0].attr.sample_type & sample::STACK_USER, 0);
    });
    assert!(
        records::<Finding>(&capture)[0].message.starts_with("the kernel refused the modifier p")
    );
}

#[test]
fn without_a_pmu_the_clock_is_sampled_at_a_rate_that_is_allowed() {
    let kernel = PlayedKernel::new(1);
    kernel.file("/proc/sys/kernel/perf_event_max_sample_rate", "1000");
    kernel.on(|_, call| match call {
        KernelCall::Open(event) if event.attr.kind != kind::SOFTWARE => errno(libc::ENOENT),
        _ => Ok(()),
    });
    let capture = record(&kernel, "-F 5000", |_| {});
    let event = &records::<SampledEvent>(&capture)[0];
    assert_eq!((&*event.name, event.frequency), ("cpu-clock", 1000));
    assert_eq!(codes(&records(&capture)), ["rate-limited", "event-fallback"]);
}

#[test]
fn branch_stacks_are_asked_of_the_cores_and_reach_the_capture() {
    let kernel = big_little();
    let capture = record(&kernel, "-g -j any,u -c 1000 -e cycles,cpu-clock", |events| {
        let asks = |event: &PlayedEvent| {
            (event.attr.sample_type & sample::BRANCH_STACK != 0, event.attr.branch_sample_type)
        };
        assert_eq!([asks(&events[0]), asks(&events[1])], [(true, 1 << 3 | 1), (false, 0)]);
        let (chain, registers) = ([2, CONTEXT_USER, 0x404], [2, 0x480]);
        // The flags also hold the cycles and the type of each branch.
        let branches = [2, 0x420, 0x400, 0x10_0031, 0x3e8, 0x410, 0x10_0022];
        let words = [&[0x404, 8 << 32 | 7, 1000][..], &chain, &branches, &registers].concat();
        push(&events[0], record::SAMPLE, misc::USER, &words);
    });
    let data = frames::<Samples>(&capture)[0].data().unwrap();
    let batch = SampleBatch::decode(&data).unwrap();
    let branches: Vec<_> =
        batch.branches.iter().map(|it| (it.from, it.to, it.mispredicted)).collect();
    assert_eq!(branches, [(0x420, 0x400, true), (0x3e8, 0x410, false)]);
    assert_eq!((batch.samples[0].branches, batch.samples[0].link), ([0, 2], 0x480));
    assert!(!codes(&records(&capture)).contains(&"branches-filtered"));

    let capture = record(&big_little(), "-j any_call,ind_jmp", |events| {
        assert_eq!(events[0].attr.branch_sample_type, 1 << 4 | 1 << 12);
    });
    assert_eq!(codes(&records(&capture)), ["branches-filtered"]);
}
