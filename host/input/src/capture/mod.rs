//! Reads coretrail's own captures, either as a whole file or frame by frame as they arrive.

mod batch;
mod images;
mod samples;
mod trace;

use std::{collections::BTreeSet, mem};

use coretrail_code::{
    bytes::Bytes,
    elf::Anchor,
    images::Images,
    tasks::{Switches, Tasks, Thread},
};
use coretrail_format::{
    Failure, Finding, FindingCode,
    capture::{CaptureItem, CaptureReader, FormatError, Frame, FrameHeader, Record},
    records::{
        BootClock, CrashSignal, DebugFile, Device, DistinctImage, End, Image, ImageData,
        JitSymbols, KERNEL_PID, MapCalls, Session, Sideband, SymbolText, TraceClock, TraceData,
        TraceId, TraceLoss, TraceRequest, TraceUnit, TraceWidened, TriggerTiming, Triggered,
        WaitCauses, WorkloadEnd,
    },
    text::{Count, Size, counted, some_of},
};

use crate::{
    model::{Input, InputKind},
    progress::{Meter, ProgressFn},
};

const UPGRADE: &str = "open it with a newer coretrail";
/// A kernel mapping this long covers all kernel addresses rather than the kernel's text, so it does
/// not begin at `_stext`.
const ALL_KERNEL_ADDRESSES: u64 = 1 << 30;

/// Reads every intact frame of a capture, and reports the other frames as findings.
pub fn read(bytes: Bytes, images: Images) -> Result<Input, Failure> {
    read_with(bytes, images, &|_| {})
}

pub(super) fn read_with(
    bytes: Bytes,
    images: Images,
    progress: ProgressFn<'_>,
) -> Result<Input, Failure> {
    let reader = CaptureReader::new(&bytes).map_err(|error| {
        let newer = matches!(error, FormatError::NewerFormat(_));
        let remedy = if newer { UPGRADE } else { "name a file that `coretrail record` wrote" };
        Failure::new(format!("cannot read the capture: {error}"), remedy)
    })?;
    let mut loader = Loader::new(images);
    loader.file = bytes.clone();
    loader.input.capture = Some(bytes.clone());
    let mut damaged = Vec::new();
    let mut missing = 0;
    let mut cut = 0;
    let mut meter = Meter::reading(progress, bytes.len());
    for item in reader {
        match item {
            CaptureItem::Frame(frame) => {
                loader.feed(&frame)?;
                meter.add(FrameHeader::LEN + frame.payload().len());
                continue;
            }
            CaptureItem::Damage(range) => damaged.push(range),
            CaptureItem::Missing(frames) => missing += u64::from(frames),
            CaptureItem::Cut(range) => cut = range.len(),
        }
        loader.trace.mark_hole();
    }

    let mut faults = Vec::new();
    if let Some(first) = damaged.first() {
        let bytes = Size(damaged.iter().map(|range| range.len() as u64).sum());
        let places = counted(damaged.len() as u64, "place");
        faults
            .push(format!("{bytes} in {places} fail their checksums (from byte {})", first.start));
    }
    if missing > 0 {
        faults.push(format!("its numbering skips {}", counted(missing, "frame")));
    }
    if loader.malformed > 0 {
        faults.push(format!("it holds {}", counted(loader.malformed, "malformed record")));
    }
    if !faults.is_empty() {
        let message = format!("the capture is damaged: {}; the rest was read", faults.join(", "));
        let fix = "copy the file again from where it was recorded, or record again";
        loader.input.findings.push(Finding::new(FindingCode::CaptureDamaged, message, fix));
    }
    if !loader.ended {
        loader.trace.mark_hole();
        let message = format!(
            "the capture has no end frame: it stops after {} bytes{}",
            Count(bytes.len() as u64),
            if cut > 0 { ", inside a frame" } else { "" }
        );
        let fix = "the recorder was killed, lost its link, filled the disk or is still running; \
                   the part that was written is intact, so record again only if you need the rest";
        loader.input.findings.push(Finding::new(FindingCode::CaptureTruncated, message, fix));
    }
    Ok(loader.finish())
}

/// Builds an [`Input`] frame by frame.
pub struct Loader {
    input: Input,
    /// The capture's file. Data that lies within it is shared instead of copied.
    file: Bytes,
    /// The side-band records that have not been applied yet, except for context switches.
    sideband: Sideband,
    jit_symbols: Vec<JitSymbols>,
    switches: Switches,
    sideband_lost: u64,
    images: images::ImageLoader,
    trace: trace::TraceLoader,
    samples: samples::SampleLoader,
    malformed: u64,
    ended: bool,
}

impl Loader {
    /// Creates a loader that has seen no frames.
    pub fn new(images: Images) -> Self {
        Self {
            input: Input::new(InputKind::Capture, images),
            file: Vec::new().into(),
            sideband: Sideband::default(),
            jit_symbols: Vec::new(),
            switches: Switches::default(),
            sideband_lost: 0,
            images: images::ImageLoader::default(),
            trace: trace::TraceLoader::default(),
            samples: samples::SampleLoader::default(),
            malformed: 0,
            ended: false,
        }
    }

    /// Reads one frame. It fails only if the frame is marked as required and this build does not
    /// know its kind.
    pub fn feed(&mut self, frame: &Frame<'_>) -> Result<(), Failure> {
        match self.take(frame) {
            Ok(false) if frame.header.is_required() => {
                let kind = frame.header.kind;
                let cause = format!(
                    "the capture needs records of kind {kind}, which this version does not know"
                );
                return Err(Failure::new(cause, UPGRADE));
            }
            Ok(_) => {}
            Err(_) => {
                self.malformed += 1;
                self.trace.mark_hole();
            }
        }
        Ok(())
    }

    /// Reads one frame, and returns whether its kind is known.
    fn take(&mut self, frame: &Frame<'_>) -> Result<bool, FormatError> {
        let input = &mut self.input;
        match frame.header.kind {
            Device::KIND => input.device = frame.record()?,
            Session::KIND => input.session = frame.record()?,
            BootClock::KIND => input.boot_clock = Some(frame.record()?),
            Finding::KIND => input.findings.push(frame.record()?),
            WorkloadEnd::KIND => {
                let end = input.workload.insert(frame.record()?);
                input.findings.extend(end.finding());
            }
            End::KIND => self.ended = true,
            TraceUnit::KIND => input.findings.extend(self.trace.unit(frame.record()?).err()),
            TraceId::KIND => self.trace.trace_id(frame.record()?),
            TraceData::KIND => self.trace.data(frame.record()?, self.file.share(&frame.data()?)),
            TraceLoss::KIND => self.trace.loss(frame.record()?),
            TraceClock::KIND => self.trace.clock(frame.record()?),
            TraceRequest::KIND => self.trace.request(frame.record()?),
            TraceWidened::KIND => self.trace.widen(frame.record()?),
            MapCalls::KIND => self.trace.map_calls(frame.record()?),
            Triggered::KIND => self.trace.trigger(frame.record()?),
            TriggerTiming::KIND => self.trace.trigger_timing(frame.record()?),
            CrashSignal::KIND => input.crashes.push(frame.record()?),
            WaitCauses::KIND => input.tasks.add_wait_causes(frame.record()?),
            Sideband::KIND => self.add_sideband(frame.record()?),
            Image::KIND => {
                input.mapped_files.extend(self.images.announce(frame.record()?, &mut input.images));
            }
            DebugFile::KIND => self.images.announce_debug_file(frame.record()?, &mut input.images),
            DistinctImage::KIND => self.images.distinct = Some(frame.record::<DistinctImage>()?.id),
            ImageData::KIND => self.images.data(frame, &self.file, &mut input.images)?,
            JitSymbols::KIND => {
                let file: JitSymbols = frame.record()?;
                let image = self.images.id(file.image, &mut input.images).0;
                self.jit_symbols.push(JitSymbols { image, ..file });
            }
            SymbolText::KIND => {
                input.images.add_symbol_text(frame.record::<SymbolText>()?.pid, &frame.data()?);
            }
            _ => return self.samples.take(frame, &self.file, input),
        }
        Ok(true)
    }

    fn add_sideband(&mut self, mut batch: Sideband) {
        for map in &mut batch.maps {
            let image = self.images.id(map.image, &mut self.input.images);
            map.image = image.0;
            if map.pid == KERNEL_PID && map.len >= ALL_KERNEL_ADDRESSES {
                self.input.images.anchor(image, Anchor::Unknown);
            }
        }
        self.sideband_lost += batch.lost;
        self.sideband.maps.extend(batch.maps);
        self.sideband.forks.extend(batch.forks);
        self.sideband.comms.extend(batch.comms);
        self.sideband.exits.extend(batch.exits);
        self.switches.extend(&batch.switches);
    }

    /// Returns the input so far, for a live view. Its trace holds only the chunks that were
    /// completed since the last call.
    pub fn refresh(&mut self) -> &mut Input {
        self.settle(true);
        &mut self.input
    }

    fn settle(&mut self, live: bool) {
        self.input.images.open_containers(&mut self.sideband);
        self.input
            .images
            .map_jit_symbols(&mem::take(&mut self.jit_symbols), &mut self.sideband.maps);
        self.input.tasks.extend(&mem::take(&mut self.sideband), mem::take(&mut self.switches));
        self.input.images.bind_symbol_text(&self.input.tasks);
        self.input.trace = self.trace.drain();
        self.samples.settle(&mut self.input, live);
        if self.sideband_lost > 0 {
            let message = format!(
                "the kernel dropped {}, so some code may be missing or attributed to the wrong thread",
                counted(self.sideband_lost, "side-band record")
            );
            let fix = "record fewer CPUs or processes, or on a quieter device";
            self.input.findings.push(Finding::new(FindingCode::SidebandLost, message, fix));
        }
    }

    /// Drops the samples, and the threads that had exited by `time`.
    pub fn forget(&mut self, time: u64) {
        self.input.samples.clear();
        self.input.tasks = Tasks::new(&self.input.tasks.survivors(time));
    }

    /// Returns the complete input, after the last frame.
    pub fn finish(mut self) -> Input {
        self.input.findings.extend(self.trace.finish());
        self.settle(false);
        // Without trace or SPE, the agent records switches only for `--off-cpu`.
        let wants_waits =
            self.input.tasks.has_switch_records() && !self.samples.has_switches_for_spe();
        self.samples.finish(&mut self.input);
        self.input.derive_waiting_time(wants_waits);
        self.input.crashes.sort_by_key(|crash| crash.time);
        self.input.findings.extend(crashed_children(&self.input));
        if self.sideband_lost == 0
            && self.input.findings.iter().all(|it| it.code != FindingCode::CaptureDamaged)
        {
            self.input.findings.extend(detached(&self.input.tasks));
        }
        self.input
    }
}

/// Reports the processes from which the kernel removed the perf events during `exec`. Such a
/// process appears to exit before it has mapped anything.
fn detached(tasks: &Tasks) -> Option<Finding> {
    let threads = tasks.threads().map(|(_, thread)| thread);
    let unmapped = |thread: &Thread| tasks.own_mappings(thread.process).next().is_none();
    let lost =
        threads.filter(|thread| thread.by_exec && thread.exited.is_some() && unmapped(thread));
    let names: BTreeSet<_> = lost.map(|thread| thread.name.clone()).collect();
    (!names.is_empty()).then(|| Finding::detached(&some_of(names)))
}

/// Reports the processes other than the command itself that a fault has ended.
fn crashed_children(input: &Input) -> Option<Finding> {
    let command = input.workload.as_ref().map(|end| end.pid);
    let fatal = input.crashes.iter().filter(|it| !it.is_handled && Some(it.pid) != command);
    let describe = |crash: &CrashSignal| {
        let thread = input.tasks.thread_at(crash.pid, crash.time).map(|id| input.tasks.thread(id));
        let name = thread.map_or("", |thread| &thread.name);
        format!("process {} ({name}) by {}", crash.pid, crash.signal)
    };
    let crashed: Vec<String> = fatal.map(describe).collect();
    (!crashed.is_empty()).then(|| {
        let message = format!("a fault ended {}", some_of(crashed));
        let fix = "`coretrail analyze --ending --pid PID` shows how each one crashed";
        Finding::new(FindingCode::ChildCrashed, message, fix)
    })
}
