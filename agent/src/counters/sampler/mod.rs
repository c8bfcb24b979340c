//! Samples events. Each event has a ring on each CPU, and the rings are drained into compact
//! batches.

mod hits;
mod kernel_symbols;
mod plan;
mod record;
mod spe;

use std::os::fd::RawFd;

use coretrail_format::{
    Failure, Finding,
    records::{NewSample, SampleEncoder, SampleLoss, SampledEvent, SampledTotal, Samples},
};
use coretrail_protocol::options::counting::SamplingOptions;

pub use hits::AddressHits;
use kernel_symbols::KernelSymbols;
use plan::SamplingPlan;
use record::SampleParser;
use spe::SpeFeed;

use super::events::{EventOpener, members};
use crate::{
    device::access,
    kernel::{
        Attr, FieldReader, Kernel, PerfEvent, RecordRing,
        abi::{flag, record as kind},
    },
    link::Link,
    workload::{Feed, ObservedTarget},
};

/// One event on one CPU. The descriptors of all threads write to the ring of the first.
struct SampleRing {
    event: usize,
    cpu: u32,
    attr: Attr,
    descriptors: Vec<Box<dyn PerfEvent>>,
    ring: RecordRing,
}

/// The open batch, and what each event has in it and has lost since the last one.
struct PendingSamples {
    encoder: SampleEncoder,
    held: Vec<u64>,
    losses: Vec<SampleLoss>,
}

pub struct EventSampler<'k> {
    kernel: &'k dyn Kernel,
    feeds: Vec<SampleRing>,
    spe_feeds: Vec<SpeFeed>,
    events: Vec<SampledEvent>,
    /// For each event, the number of lost samples that records have announced so far.
    announced: Vec<u64>,
    batch: PendingSamples,
    parser: SampleParser,
    symbols: Option<KernelSymbols>,
    /// If this is set, it notes the addresses in the samples.
    pub hits: Option<AddressHits>,
    /// How many operations SPE has sampled so far.
    pub spe_operations: u64,
    enables_on_exec: bool,
    description: Vec<String>,
    findings: Vec<Finding>,
}

impl<'k> EventSampler<'k> {
    /// Opens the events on `target`, disabled.
    pub fn open(
        kernel: &'k dyn Kernel,
        options: &SamplingOptions,
        target: &ObservedTarget,
    ) -> Result<Self, Failure> {
        let opener = EventOpener { kernel, target, per_cpu: true };
        let plan = SamplingPlan::new(&opener, options)?;
        let feeds = open_feeds(&opener, &plan)?;
        let spe_feeds = open_spe_feeds(&opener, &plan)?;
        let mut attrs = feeds.iter().map(|it| &it.attr).chain(spe_feeds.iter().map(|it| &it.attr));
        let samples_kernel = attrs.any(|attr| !attr.has(flag::EXCLUDE_KERNEL));
        let count = plan.events.len();
        let loss = |event| SampleLoss { event, ..SampleLoss::default() };
        Ok(Self {
            kernel,
            feeds,
            spe_feeds,
            events: plan.records(),
            announced: vec![0; count],
            batch: PendingSamples {
                encoder: SampleEncoder::default(),
                held: vec![0; count],
                losses: (0..count as u32).map(loss).collect(),
            },
            parser: SampleParser::new(kernel),
            // Reading the symbols takes a while, so it is done before the recording starts.
            symbols: samples_kernel.then(|| KernelSymbols::load(kernel)),
            hits: None,
            spe_operations: 0,
            enables_on_exec: target.enables_on_exec(),
            description: plan.description,
            findings: plan.findings,
        })
    }

    /// The lines of `-v`.
    pub fn describe(&self) -> Vec<String> {
        self.description.clone()
    }

    pub fn samples_kernel(&self) -> bool {
        self.symbols.is_some()
    }

    pub fn start(&mut self, link: &Link) -> Result<(), Failure> {
        self.events.iter().for_each(|event| link.send(event, &[]));
        self.findings.iter().for_each(|finding| link.send(finding, &[]));
        for event in 0..self.events.len() {
            let feed = self.spe_feeds.iter().find(|feed| feed.event == event);
            feed.inspect(|feed| link.send(&feed.announcement(), &[]));
        }
        for (event, descriptors) in self.descriptors().filter(|_| !self.enables_on_exec) {
            descriptors.iter().try_for_each(|event| event.enable()).map_err(|error| {
                let cause = format!("cannot start {}: {error}", self.events[event].name);
                Failure::new(cause, "run coretrail doctor")
            })?;
        }
        Ok(())
    }

    /// Lists the descriptors that write to each ring, with the number of their event.
    fn descriptors(&self) -> impl Iterator<Item = (usize, &Vec<Box<dyn PerfEvent>>)> {
        let spe = self.spe_feeds.iter().map(|feed| (feed.event, &feed.stream.events));
        self.feeds.iter().map(|feed| (feed.event, &feed.descriptors)).chain(spe)
    }

    /// Lists each ring with what is needed to add events to it.
    pub fn feeds(&mut self) -> impl Iterator<Item = Feed<'_>> {
        let feeds = self.feeds.iter_mut().map(|feed| Feed {
            cpu: feed.cpu,
            attr: feed.attr,
            events: &mut feed.descriptors,
        });
        feeds.chain(self.spe_feeds.iter_mut().map(SpeFeed::as_feed))
    }

    /// One of these is readable when it is time to [`drain`](Self::drain).
    pub fn fds(&self) -> Vec<RawFd> {
        self.descriptors().map(|(_, descriptors)| descriptors[0].fd()).collect()
    }

    fn drain_spe(&mut self, link: &Link, is_over: bool) {
        let Self { spe_feeds, batch, symbols, hits, spe_operations, .. } = self;
        for feed in spe_feeds {
            batch.losses[feed.event].slow_link += feed.drain(link, is_over, &mut |operation| {
                *spe_operations += 1;
                let pc = &[operation.pc];
                match operation.exception_level {
                    0 => hits
                        .iter_mut()
                        .for_each(|it| it.note(&NewSample { user: pc, ..NewSample::default() })),
                    _ => symbols.iter_mut().for_each(|symbols| symbols.note(pc)),
                }
            });
        }
    }

    /// Empties the rings.
    pub fn drain(&mut self, link: &Link) {
        self.drain_spe(link, false);
        let Self { feeds, batch, parser, symbols, announced, hits, .. } = self;
        for SampleRing { event, cpu, attr, ring, .. } in feeds {
            let event = *event;
            ring.drain(&mut |raw| match raw.kind {
                kind::SAMPLE => {
                    let mut sample = parser.sample(attr, raw);
                    sample.event = event as u32;
                    sample.cpu = *cpu;
                    symbols.iter_mut().for_each(|symbols| symbols.note(sample.kernel));
                    hits.iter_mut().for_each(|hits| hits.note(&sample));
                    batch.encoder.push(&sample);
                    batch.held[event] += 1;
                    if batch.encoder.is_full() {
                        batch.send(link, false);
                    }
                }
                kind::LOST => {
                    let lost = FieldReader(raw.body.get(8..).unwrap_or_default()).u64();
                    batch.losses[event].full_ring += lost;
                    announced[event] += lost;
                }
                kind::LOST_SAMPLES => batch.losses[event].full_ring += FieldReader(raw.body).u64(),
                kind::THROTTLE => batch.losses[event].throttled += 1,
                _ => {}
            });
        }
    }

    /// Empties the rings, and sends all that was in them.
    pub fn flush(&mut self, link: &Link) {
        self.send(link, false);
    }

    fn send(&mut self, link: &Link, last: bool) {
        self.drain(link);
        self.symbols.iter_mut().for_each(|symbols| symbols.send(link));
        self.batch.send(link, last);
    }

    /// Stops sampling, and sends the last samples and how far each event counted.
    pub fn finish(&mut self, link: &Link) {
        self.descriptors().flat_map(|(_, it)| it).for_each(|event| drop(event.disable()));
        self.drain_spe(link, true);
        self.drain(link);
        // SPE counts nothing but its samples.
        let is_counted = |&event: &usize| self.spe_feeds.iter().all(|feed| feed.event != event);
        for event in (0..self.events.len()).filter(is_counted) {
            let mut sums = [0u64; 3];
            for feed in self.feeds.iter().filter(|feed| feed.event == event) {
                for descriptor in &feed.descriptors {
                    let mut words = [0; 3];
                    let _ = descriptor.read(&mut words);
                    sums = std::array::from_fn(|i| sums[i].saturating_add(words[i]));
                }
            }
            let [count, running, lost] = sums;
            // A loss is announced only once a later record fits the ring.
            self.batch.losses[event].full_ring += lost.saturating_sub(self.announced[event]);
            let count = (running > 0 || count > 0).then_some(count);
            link.send(&SampledTotal { event: event as u32, count }, &[]);
        }
        self.send(link, true);
        if let Some(finding) =
            self.symbols.as_ref().and_then(|symbols| symbols.finding(self.kernel))
        {
            link.send(&finding, &[]);
        }
    }
}

impl PendingSamples {
    /// Sends the batch. If the link is behind, the batch is dropped so that the rings do not wait,
    /// unless it is the `last` one.
    fn send(&mut self, link: &Link, last: bool) {
        let count = self.encoder.count();
        let data = self.encoder.data();
        let fits = last || link.has_room(data.len());
        if fits && count > 0 {
            link.send(&Samples { count }, data);
        }
        self.encoder.clear();
        for (loss, held) in self.losses.iter_mut().zip(&mut self.held) {
            let held = std::mem::take(held);
            let nothing = SampleLoss { event: loss.event, ..SampleLoss::default() };
            if !fits {
                loss.slow_link += held;
            } else if *loss != nothing {
                link.send(&std::mem::replace(loss, nothing), &[]);
            }
        }
    }
}

fn open_feeds(opener: &EventOpener<'_>, plan: &SamplingPlan) -> Result<Vec<SampleRing>, Failure> {
    let kernel = opener.kernel;
    let mut feeds = Vec::<SampleRing>::new();
    for &cpu in &opener.target.cpus {
        let first = feeds.len();
        for pid in opener.target.event_pids() {
            for group in 0..=plan.events.last().map_or(0, |event| event.group) {
                let mut members = members(&plan.events, group, cpu);
                members.retain(|member| !member.event.is_spe());
                for (member, opened) in members.iter().zip(opener.group(&members, pid, cpu as i32)?)
                {
                    let event = member.position;
                    let attr = member.encoding.attr;
                    let Some(feed) = feeds[first..].iter_mut().find(|feed| feed.event == event)
                    else {
                        let ring = map(kernel, &*opened, plan.ring_size)?;
                        feeds.push(SampleRing {
                            event,
                            cpu,
                            attr,
                            descriptors: vec![opened],
                            ring,
                        });
                        continue;
                    };
                    opened.set_output(&*feed.descriptors[0]).map_err(|error| {
                        access::open_failure(kernel, &member.event.name(), &attr, pid, &error)
                    })?;
                    feed.descriptors.push(opened);
                }
            }
        }
    }
    Ok(feeds)
}

fn open_spe_feeds(opener: &EventOpener<'_>, plan: &SamplingPlan) -> Result<Vec<SpeFeed>, Failure> {
    let mut feeds = Vec::new();
    for &cpu in &opener.target.cpus {
        for group in 0..=plan.events.last().map_or(0, |event| event.group) {
            for member in members(&plan.events, group, cpu).iter().filter(|it| it.event.is_spe()) {
                feeds.push(SpeFeed::open(opener, member, cpu, plan.share)?);
            }
        }
    }
    Ok(feeds)
}

/// Other programs of this user may hold part of the locked memory, so smaller rings are tried too.
fn map(
    kernel: &dyn Kernel,
    event: &dyn PerfEvent,
    mut bytes: usize,
) -> Result<RecordRing, Failure> {
    loop {
        match event.map(bytes) {
            Ok(ring) => return Ok(ring),
            Err(_) if bytes > kernel.system().page_size.max(32 << 10) => bytes /= 2,
            Err(error) => return Err(access::map_failure(kernel, bytes, &error)),
        }
    }
}
