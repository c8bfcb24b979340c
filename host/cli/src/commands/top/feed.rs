//! Adds the frames of a running recording to the history, and then drops them.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    time::{Duration, Instant},
};

use coretrail_analysis::profile::{Function, Functions, Resolver};
use coretrail_code::images::Images;
use coretrail_decode::{Address, FileOffset};
use coretrail_format::{
    Failure, Finding,
    capture::{Frame, FrameHeader},
    records::{ImageData, LossReason},
    text::Plain,
};
use coretrail_input::{
    Input,
    capture::Loader,
    model::{EventId, Filter, Metric, Scope},
};
use coretrail_recording::live::{self, TracedInterval};

use super::{
    annotation::listing,
    findings::Findings,
    history::{EventState, History, RowKey, Site, Weight},
};

/// The longest time for which a refresh waits for the rest of an image.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A refresh stops waiting when this many bytes of frames are queued.
const MOST_WAITING: usize = 64 << 20;

pub struct Feed {
    pub history: History,
    pub findings: Findings,
    loader: Loader,
    /// The frames since the last refresh.
    waiting: Vec<(FrameHeader, Vec<u8>)>,
    /// Whether only a part of an image has arrived.
    mid_image: bool,
    /// When a refresh was first delayed to wait for the rest of that image.
    put_off: Option<Instant>,
    traces: bool,
    /// Trace is dropped at the end of each interval, so its annotation is made during the refresh.
    traced_annotation: Option<(Function, Vec<String>)>,
    /// The time of the latest thread exit that the previous refresh had seen.
    horizon: u64,
}

impl Feed {
    pub fn new(images: Images, traces: bool) -> Self {
        Self {
            history: History::default(),
            findings: Findings::default(),
            loader: Loader::new(images),
            waiting: Vec::new(),
            mid_image: false,
            put_off: None,
            traces,
            traced_annotation: None,
            horizon: 0,
        }
    }

    pub fn push(&mut self, frame: &Frame<'_>) {
        if let Ok(part) = frame.record::<ImageData>() {
            self.mid_image = !part.last;
        }
        self.waiting.push((frame.header, frame.payload().to_vec()));
    }

    /// Returns whether to delay the refresh. Trace is decoded only once, so its code should arrive
    /// first.
    pub fn awaits_code(&mut self) -> bool {
        let waiting = || self.waiting.iter().map(|(_, payload)| payload.len()).sum::<usize>();
        self.put_off =
            (self.mid_image && self.traces).then(|| self.put_off.unwrap_or(Instant::now()));
        self.put_off.is_some_and(|since| since.elapsed() < LONGEST_WAIT && waiting() < MOST_WAITING)
    }

    /// Moves the interval that has just ended into the history. If it is the `last` one and is
    /// empty, this leaves the history unchanged and returns false.
    pub fn refresh(
        &mut self,
        zero: bool,
        last: bool,
        annotated: Option<&Function>,
    ) -> Result<bool, Failure> {
        self.load()?;
        let input = &*self.loader.refresh();
        let history = &mut self.history;
        history.describe(&input.device, &input.session.target);
        let mut findings = Vec::from_iter(input.images.findings().into_iter().map(|it| (it, None)));
        let hits = if self.traces {
            history.events = vec![EventState { name: None, lost: 0, throttled: 0 }];
            self.traced_annotation = annotated.map(|function| {
                (function.clone(), listing(input, function, Metric::Instructions, None))
            });
            traced_hits(input, &mut findings)
        } else {
            let events = input.samples.events.iter();
            let state = |event: &coretrail_input::model::SampledEvent| EventState {
                name: Some(event.name.clone()),
                lost: event.lost,
                throttled: event.throttled,
            };
            history.events = events.map(state).collect();
            sampled_hits(input)
        };
        let threads = || input.tasks.threads().map(|(_, thread)| thread);
        // The thread that calls `exec` never gets an exit record, so only the latest thread with
        // each ID is checked.
        let latest = |tid| Some(input.tasks.thread(input.tasks.thread_at(tid, u64::MAX)?));
        let living = threads().filter_map(|thread| latest(thread.tid));
        let living: HashSet<u32> = living.filter(|t| t.exited.is_none()).map(|t| t.pid).collect();
        let advances = !(last && hits.is_empty());
        if advances {
            history.advance(hits, &living, zero);
        }

        // Names are looked up again each time, because an image may arrive after its first samples.
        let mut functions = Functions::default();
        let mut named = HashMap::new();
        history.name(|site| {
            let id = match site {
                Site::Code(image, offset) => functions.sampled(&input.images, image, offset),
                Site::RestOf(image) => functions.traced(&input.images, image, FileOffset(u64::MAX)),
                Site::Unmapped(address, kernel) => functions.unmapped(address, kernel),
            };
            Rc::clone(named.entry(id).or_insert_with(|| Rc::new(functions[id].clone())))
        });
        findings.into_iter().for_each(|(finding, loss)| self.findings.note(finding, loss));
        self.forget();
        Ok(advances)
    }

    /// Drops the interval that has just ended, but still records its new processes and images.
    pub fn skip(&mut self) -> Result<(), Failure> {
        self.load().map(|()| self.forget())
    }

    fn load(&mut self) -> Result<(), Failure> {
        for (header, payload) in std::mem::take(&mut self.waiting) {
            if let Ok(frame) = Frame::new(header, &payload) {
                self.loader.feed(&frame)?;
            }
        }
        Ok(())
    }

    /// Drops the samples and the exited threads. A thread is kept for one refresh after its exit,
    /// because its last samples can arrive later.
    fn forget(&mut self) {
        let input = self.loader.refresh();
        let latest = input.tasks.threads().filter_map(|(_, thread)| thread.exited).max();
        let findings = std::mem::take(&mut input.findings);
        self.loader.forget(self.horizon);
        self.horizon = latest.unwrap_or(self.horizon);
        findings.into_iter().for_each(|finding| self.findings.note(finding, None));
    }

    /// Returns the lines of a function's annotation.
    pub fn annotate(&mut self, function: &Function, event: usize) -> Vec<String> {
        let name = Plain(&function.name);
        if function.symbol.is_none() {
            return vec![format!("{name} has no symbol to annotate; give its file with --symfs")];
        }
        if self.traces {
            let made = self.traced_annotation.clone().filter(|(made_for, _)| made_for == function);
            return made
                .map_or(vec![format!("{name}: waiting for the next refresh")], |made| made.1);
        }
        let event = event % self.history.events.len().max(1);
        let weights = self.history.within(function, event);
        listing(
            self.loader.refresh(),
            function,
            Metric::Event(EventId(event as u32)),
            Some(weights),
        )
    }
}

fn place(input: &Input, scope: Scope, event: u32, site: Site) -> RowKey {
    let thread = scope.thread.map(|id| input.tasks.thread(id));
    let comm = match thread {
        Some(thread) if !thread.name.is_empty() => &thread.name,
        _ => "[unknown]",
    };
    let pid = thread.map(|thread| thread.pid);
    let site = Some(site);
    RowKey { event: event as usize, cpu: scope.cpu, pid, comm: comm.into(), site }
}

fn sampled_hits(input: &Input) -> Vec<(RowKey, Weight)> {
    let mut hits = Vec::new();
    Resolver::new(input).for_each_stack(&Filter::default(), &|_| {}, |row, stack, frames| {
        let site = match frames[0].location {
            Some((image, offset)) => Site::Code(image, offset),
            None => {
                let address = stack.frames.first().copied().unwrap_or(Address(0));
                Site::Unmapped(address, stack.kernel_frames > 0)
            }
        };
        let weight = Weight { period: row.counts.own as f64, count: row.counts.samples as f64 };
        hits.push((
            place(input, row.scope, row.metric.event().map_or(0, |event| event.0), site),
            weight,
        ));
    });
    hits
}

fn traced_hits(
    input: &Input,
    findings: &mut Vec<(Finding, Option<LossReason>)>,
) -> Vec<(RowKey, Weight)> {
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    let TracedInterval { profile, findings: more } = live::trace_profile(input, jobs);
    findings.extend(more);
    let mut hits = Vec::new();
    for row in profile.rows.iter().filter(|row| row.counts.own > 0) {
        let site = match &profile.functions[row.function] {
            Function { image: Some(image), symbol: Some(extent), .. } => {
                Site::Code(*image, extent.start)
            }
            Function { image: Some(image), .. } => Site::RestOf(*image),
            _ => Site::Unmapped(Address(0), false),
        };
        let instructions = row.counts.own as f64;
        let weight = Weight { period: instructions, count: instructions };
        hits.push((place(input, row.scope, 0, site), weight));
    }
    hits
}
