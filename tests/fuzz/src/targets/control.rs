//! Fuzzes the control protocol: the stream, each message, and what its receiver prints or checks.
//!
//! The first byte gives the size of the pieces in which the stream is fed. The rest is a stream, or
//! the [parts](super::capture) that describe one.

use std::{io, path::Path, time::Duration};

use coretrail_agent::{counters, doctor};
use coretrail_format::capture::{Frame, Framer, push_control};
use coretrail_protocol::{
    control::*,
    options::{
        Format,
        counting::{ListOptions, StatOptions},
        doctor::DoctorOptions,
        record::RecordOptions,
    },
    reports::{
        doctor::DoctorReport,
        list::ListReport,
        stat::{CountStatus, CounterReading, StatPrinter, StatProgress, StatReport, StatRun},
    },
};

use super::{capture, syntax};
use crate::{Target, analysis::explained, parts::take};

pub const TARGET: Target = Target { name: "control", run, seeds };

fn run(mut input: &[u8]) -> bool {
    let [size] = take(&mut input);
    let stream = if size < 128 { capture::frames(input) } else { input.into() };
    let mut tally = CaptureSummary::default();
    let mut printers = FORMATS.map(StatPrinter::new);
    let whole = split(&stream, 60_000, |frame| {
        tally.count(frame.header.kind, frame.payload());
        let _ = frame.data();
        receive_job(frame);
        receive_answer(frame, &mut printers).unwrap();
    });
    assert_eq!(whole, split(&stream, usize::from(size % 128) + 1, |_| {}));
    tally.summary(Path::new("capture.trail"));
    tally.outcome();
    !whole.is_empty()
}

/// Returns the length of each frame, up to the first error.
fn split(stream: &[u8], size: usize, mut visit: impl FnMut(&Frame<'_>)) -> Vec<usize> {
    let mut splitter = FrameSplitter::default();
    let mut lens = Vec::new();
    for piece in stream.chunks(size) {
        splitter.space()[..piece.len()].copy_from_slice(piece);
        splitter.filled(piece.len());
        if lens.is_empty() {
            splitter.skip_noise();
        }
        while splitter.is_ready() {
            let Ok(frame) = splitter.next_frame() else { return lens };
            let frame = frame.expect("it was ready").0;
            lens.push(frame.payload().len());
            visit(&frame);
        }
    }
    lens
}

/// Parses and checks a job, but never runs it.
fn receive_job(frame: &Frame<'_>) {
    macro_rules! parse {
        ($($message:ty),*) => { $(let _ = frame.record::<$message>();)* };
    }
    parse!(Hello, SilenceLimit, CachedImages, Begin, ReuseImage, Output, Note, Backlog);
    parse!(
        ListOptions,
        DoctorOptions,
        ReadFile,
        WriteFile,
        Execute,
        Observe,
        HoldFrequency,
        Locate
    );
    if let Ok(job) = frame.record::<RecordOptions>() {
        explained(job.check());
    } else if let Ok(job) = frame.record::<StatOptions>() {
        explained(job.check());
    }
}

const FORMATS: [Format; 3] = [Format::Text, Format::Csv, Format::Json];

/// Reads an answer as the answer to every kind of job, because it does not say which job it belongs
/// to.
fn receive_answer(frame: &Frame<'_>, printers: &mut [StatPrinter; 3]) -> io::Result<()> {
    let out = &mut Vec::new();
    for (format, printer) in FORMATS.into_iter().zip(printers) {
        if let Ok(JobProgress::<StatProgress>(progress)) = frame.record() {
            printer.progress(&progress, out, &mut io::sink())?;
        }
        if let Ok(Reply::<StatReport>(Ok(report))) = frame.record() {
            printer.finish(&report, out, &mut io::sink())?;
        }
        if let Ok(Reply::<ListReport>(Ok(report))) = frame.record() {
            report.print(format, out, &mut io::sink())?;
        }
        if let Ok(Reply::<DoctorReport>(Ok(report))) = frame.record() {
            report.print(format, out)?;
        }
    }
    Ok(())
}

fn seeds() -> Vec<Vec<u8>> {
    let device = syntax::device();
    let mut job = Vec::new();
    Framer::start([0; 16], &mut job);
    push_control(&Hello::of_this_build(), &[], &mut job);
    push_control(&SilenceLimit(Duration::from_secs(9)), &[], &mut job);
    push_control(&RecordOptions::default(), &[], &mut job);
    push_control(&StatOptions::default(), &[], &mut job);
    push_control(&Output::Stdout, b"hello\n", &mut job);
    let mut inner = Vec::new();
    push_control(&Backlog::default(), &[0; 100], &mut inner);
    push_control(&Packed, &inner, &mut job);
    let readings = ["cycles", "instructions", "task-clock"].map(|event| CounterReading {
        event: event.into(),
        status: CountStatus::Counted,
        value: 1000,
        running_fraction: 0.5,
        ..CounterReading::default()
    });
    let run = StatRun { elapsed_ns: 1000, readings: readings.into(), ..StatRun::default() };
    push_control(&JobProgress(StatProgress::Interval(1000, run.clone())), &[], &mut job);
    let report = StatReport { runs: vec![run; 2], ..StatReport::default() };
    push_control(&Reply(Ok(report)), &[], &mut job);
    let answer = |push: &dyn Fn(&mut Vec<u8>)| {
        let mut stream = Vec::new();
        Framer::start([0; 16], &mut stream);
        push(&mut stream);
        stream
    };
    let list = ListOptions { filter: Some("cycles".into()), ..ListOptions::default() };
    let list = answer(&|out| push_control(&Reply(counters::list(&device, &list)), &[], out));
    let doctor = answer(&|out| push_control(&Reply(Ok(doctor::run(&device, None))), &[], out));
    let streams = [&job, &list, &doctor, capture::GOLDEN[2]];
    let framed = streams.map(|stream| [vec![9], capture::parts_of(stream)].concat());
    [&framed[..], &[[vec![200], job].concat()]].concat()
}
