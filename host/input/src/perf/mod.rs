//! Reads perf.data as Linux perf and simpleperf write it: as a file, in the pipe form, or as a
//! folder.
//!
//! One pass reads all records. Mappings, chunks and stacks are put together afterwards, because
//! build IDs, trace IDs and symbols can come after the records that need them.

mod batches;
mod events;
mod features;
mod findings;
mod header;
mod kernel;
mod named_map;
mod ring;
mod samples;
mod sideband;
mod simpleperf;
mod spe;
mod stream;
mod trace;
mod units;
mod unwind;
mod zstd;

use std::path::Path;

use coretrail_code::{
    bytes::{
        Bytes,
        compression::UnpackBudget,
        fields::{Endian, FieldReader},
    },
    images::Images,
    tasks::Tasks,
};
use coretrail_decode::ImageId;
use coretrail_format::{
    Failure, Finding, FindingCode,
    records::{KERNEL_PID, WaitCauses},
};

use batches::SampleScan;
use events::{Events, RecordClock, SampleId};
use features::FeatureSections;
use findings::AGAIN;
use header::FileHeader;
pub(super) use header::is_perf_data;
use sideband::SidebandReader;
use simpleperf::Simpleperf;
use stream::{PerfRecord, StreamError, kind};
use trace::TraceReader;

use crate::{
    host::Host,
    model::{Input, InputKind},
    options::OpenOptions,
    progress::{Meter, ProgressFn},
};

/// Reads a recording. `folder` is given if `file` is the `data` file of a folder, which perf
/// creates with `--threads` or `--kcore`.
pub(super) fn read(
    name: &str,
    file: &Bytes,
    folder: Option<&Path>,
    images: Images,
    options: &OpenOptions,
    progress: ProgressFn<'_>,
) -> Result<Input, Failure> {
    let mut reader = PerfReader::new(images);
    let no_events = || {
        Failure::new(format!("{name} is a perf.data file whose header is cut or damaged"), AGAIN)
    };
    let header = FileHeader::read(file, &mut reader.events);
    reader.events.check_count(name)?;
    let header = header.ok_or_else(no_events)?;
    let endian = header.endian;
    for (feature, section) in &header.features {
        reader.malformed += u64::from(
            reader.feature(*feature, FieldReader::new(section, endian), section).is_none(),
        );
    }
    reader.features.describe(&mut reader.events);
    let is_simpleperf = |program: &String| program.contains("simpleperf");
    reader.simpleperf.wrote_it |= reader.features.command_line.first().is_some_and(is_simpleperf);
    reader.samples.reader.dialect.callers_are_adjusted = reader.simpleperf.wrote_it;
    reader.samples.reader.dialect.is_x86 = reader.features.device.machine.contains("86");
    reader.trace.budget = reader.simpleperf.wrote_it.then(|| UnpackBudget::of_records(file));

    let mut meter = Meter::reading(progress, header.records.len());
    let mut stop = reader.walk(&header.records, endian, &mut meter).err();
    let streams = (0..).map_while(|index| Bytes::map(&folder?.join(format!("data.{index}"))).ok());
    for stream in streams {
        meter = Meter::reading(progress, stream.len());
        stop = stop.or(reader.walk(&stream, endian, &mut meter).err());
    }
    if let Some(StreamError::Refused(why)) = reader.trace.refusal.map(StreamError::Refused).or(stop)
    {
        let remedy = "if the file is not damaged, record again without compression (-z)";
        return Err(Failure::new(format!("the compressed data in {name} {why}"), remedy));
    }
    reader.events.check_count(name)?;
    if reader.events.attrs.is_empty() {
        return Err(no_events());
    }
    let findings = findings::of_damage(&header, stop, reader.malformed, file.len());
    reader.input.findings.extend(findings);
    let host = options.host_root.as_deref().map(|root| Host { root });
    Ok(reader.finish(folder, host, endian))
}

struct PerfReader {
    input: Input,
    events: Events,
    features: FeatureSections,
    simpleperf: Simpleperf,
    clock: RecordClock,
    sideband: SidebandReader,
    samples: SampleScan,
    trace: TraceReader,
    malformed: u64,
}

impl PerfReader {
    fn new(images: Images) -> Self {
        Self {
            input: Input::new(InputKind::PerfData, images),
            events: Events::default(),
            features: FeatureSections::default(),
            simpleperf: Simpleperf::default(),
            clock: RecordClock::default(),
            sideband: SidebandReader::default(),
            samples: SampleScan::default(),
            trace: TraceReader::default(),
            malformed: 0,
        }
    }

    fn walk(
        &mut self,
        stream: &Bytes,
        endian: Endian,
        meter: &mut Meter<'_>,
    ) -> Result<(), StreamError> {
        stream::walk(stream, endian, &mut |record| {
            meter.add(record.extent().len());
            let read = match record.kind {
                kind::SAMPLE => self.samples.sample(&record, &mut self.events, &mut self.clock),
                ..kind::HEADER_ATTR => self.kernel_record(record),
                kind::SIMPLEPERF.. => {
                    self.simpleperf.record(&record, &mut self.events, &mut self.input.images)
                }
                _ => self.perf_record(&record),
            };
            self.malformed += u64::from(read.is_none());
        })
    }

    fn feature(&mut self, feature: u64, section: FieldReader<'_>, whole: &Bytes) -> Option<()> {
        match feature {
            ..128 => self.features.read(feature, section),
            simpleperf::INITIAL_MAPS => {
                self.walk(whole, section.endian, &mut Meter::reading(&|_| {}, 0)).ok()
            }
            simpleperf::ETM_BRANCH_LIST => {
                let message =
                    "simpleperf replaced the trace with its own branch lists, which are not read";
                self.input.findings.push(Finding::new(
                    FindingCode::AuxUnsupported,
                    message,
                    "record without --decode-etm",
                ));
                Some(())
            }
            _ => self.simpleperf.feature(feature, section, &mut self.features, &mut self.events),
        }
    }

    fn kernel_record(&mut self, mut record: PerfRecord<'_>) -> Option<()> {
        let whole = record.body;
        let sample_id = self.events.sample_id(&mut record.body).unwrap_or_default();
        let mut body = record.body;
        let time = self.clock.at(sample_id.time);
        let missed = |id| self.events.with_id(id).unwrap_or(0);
        match record.kind {
            kind::LOST => {
                let missed = self.samples.missed.entry(missed(body.u64())).or_default();
                missed.records = missed.records.saturating_add(body.u64()?);
            }
            // If this flag is set, a BPF filter dropped the samples on purpose, so they are not a
            // loss.
            kind::LOST_SAMPLES if record.misc & 1 << 15 == 0 => {
                let missed = self.samples.missed.entry(missed(sample_id.id)).or_default();
                missed.samples = missed.samples.saturating_add(body.u64()?);
            }
            kind::THROTTLE => {
                body.skip(8)?;
                self.samples.missed.entry(missed(body.u64())).or_default().throttled += 1;
            }
            kind::CALLCHAIN_DEFERRED => {
                self.samples.deferred_chain(&PerfRecord { body: whole, ..record }, body)?
            }
            kind::AUX | kind::AUX_OUTPUT_HW_ID => self.trace.read(&record, sample_id, time)?,
            _ => self.sideband.read(&record, sample_id, time)?,
        }
        Some(())
    }

    fn perf_record(&mut self, record: &PerfRecord<'_>) -> Option<()> {
        let mut body = record.body;
        match record.kind {
            kind::HEADER_ATTR => {
                let len = FieldReader::new(body.rest.get(4..)?, body.endian).u32()?.max(64);
                self.events.add(body.part(len.into())?, body)?;
            }
            kind::HEADER_EVENT_TYPE => {
                const NAME_LEN: usize = 64;
                let config = body.u64()?;
                let name = body.part(body.rest.len().min(NAME_LEN) as u64)?.c_string()?;
                let tracepoints = self
                    .events
                    .attrs
                    .iter_mut()
                    .filter(|attr| (attr.pmu, attr.config) == (2, config));
                tracepoints.for_each(|attr| attr.name = Some(name.clone()));
            }
            kind::HEADER_BUILD_ID => self.features.build_id(record.misc, body)?,
            kind::HEADER_FEATURE => self.features.read(body.u64()?, body)?,
            kind::EVENT_UPDATE => {
                const NAME: u64 = 2;
                if let (NAME, Some(attr)) = (body.u64()?, self.events.with_id(body.u64())) {
                    self.events.attrs[attr].name = body.c_string();
                }
            }
            kind::ID_INDEX => {
                for _ in 0..body.u64()? {
                    let id = body.u64()?;
                    let _index = body.u64()?;
                    let cpu = body.u64()?;
                    let _tid = body.u64()?;
                    self.events.cpu_of_id.insert(id, cpu as u32);
                }
            }
            kind::AUXTRACE_INFO | kind::AUXTRACE | kind::TIME_CONV => {
                self.trace.read(record, SampleId::default(), self.clock.at(None))?;
            }
            _ => {}
        }
        Some(())
    }

    fn finish(self, folder: Option<&Path>, host: Option<Host<'_>>, endian: Endian) -> Input {
        let Self {
            mut input,
            mut events,
            features,
            mut simpleperf,
            mut sideband,
            mut samples,
            mut trace,
            ..
        } = self;
        let images = &mut input.images;
        features.describe(&mut events);
        let trace_pmu = trace.pmu();
        let spe = trace.take_spe().map(|spe| (spe.event(&events), spe));
        let lowest_of_spe = spe.as_ref().and_then(|(_, spe)| spe.buffers.lowest_kernel_address);

        let kernel = kernel::map(
            sideband.kernel.take(),
            samples.reader.lowest_kernel_address.into_iter().chain(lowest_of_spe).min(),
            &features,
            images,
        );
        let kernel_image = kernel.as_ref().map(|map| ImageId(map.image));
        let preemptions = std::mem::take(&mut sideband.preemptions);
        let mut sideband =
            sideband.finish(kernel, &features, &mut simpleperf, images, &mut input.mapped_files);
        simpleperf.give_symbol_maps(&mut sideband, images);
        if let Some(folder) = folder {
            kernel::read_kcore(&folder.join("kcore_dir"), &sideband.maps, images);
        }
        if let Some(host) = host {
            host.add_jit_maps(&features.device, &sideband, images);
        }
        images.open_containers(&mut sideband);
        input.tasks = Tasks::new(&sideband);
        let marks_preemptions = !preemptions.is_empty() || features.kernel_is_at_least([4, 17]);
        input.tasks.add_wait_causes(WaitCauses {
            marks_preemptions,
            preemptions,
            ..Default::default()
        });
        samples.count_batch();
        let mut threads: Vec<(u32, u32)> = samples.threads.drain().collect();
        threads.sort_unstable();
        for (pid, tid) in threads {
            input.tasks.ensure_thread(pid, tid);
        }

        let traces_kernel =
            events.attrs.iter().any(|attr| Some(attr.pmu) == trace_pmu && !attr.excludes_kernel());
        let has_symbols = simpleperf.give_kernel_symbols(&input.tasks, images)
            || images.has_symbol_text(KERNEL_PID);
        if let Some(kernel) = kernel_image.filter(|_| {
            !has_symbols && (traces_kernel || samples.reader.lowest_kernel_address.is_some())
        }) {
            kernel::find_kallsyms(kernel, &features, host, images);
        }
        images.bind_symbol_text(&input.tasks);

        input.trace = trace.finish(&events, named_sink(&features), &mut input.findings);
        let selection = |trace| findings::of_selection(&features.command_line, trace, &input.tasks);
        input.findings.extend(input.trace.as_ref().and_then(selection));
        input.findings.extend(findings::of_other_records(&samples, &events, trace_pmu));
        input.device = features.device;
        input.session = features.session;
        input.samples = samples.finish(events, trace_pmu, endian);
        if let Some((event, spe)) = spe {
            input.findings.extend(spe.finish(event, &mut input.samples));
        }
        input.findings.extend(findings::of_samples(&input.samples));
        input.derive_waiting_time(features.traces_off_cpu);
        input
    }
}

/// Returns the sink that the recorder's command line names, as in `-e cs_etm/@tmc_etr0/`.
fn named_sink(features: &FeatureSections) -> Option<&str> {
    let event = features.command_line.iter().find(|word| word.contains("cs_etm/"))?;
    event
        .split_once('@')?
        .1
        .split(['/', ','])
        .next()
        .filter(|name| name.len() <= features::MAX_NAME)
}
