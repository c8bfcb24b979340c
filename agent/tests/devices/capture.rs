//! Runs a recording into a file, and reads it back.

use clap::Parser;
use coretrail_agent::{kernel::Kernel, link::Link, record};
use coretrail_format::{
    Failure, Finding,
    capture::{CaptureItem, CaptureReader, Record},
    records::{End, Image, ImageData, Sideband, TraceData, TraceLoss, TraceUnit},
};
use coretrail_protocol::options::record::RecordOptions;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    options: RecordOptions,
}

pub fn options(line: &str) -> RecordOptions {
    Line::try_parse_from(["record"].into_iter().chain(line.split(' '))).unwrap().options
}

#[derive(Debug)]
pub struct Capture(pub Vec<u8>);

pub fn try_record(kernel: &dyn Kernel, options: &RecordOptions) -> Result<Capture, Failure> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("capture.trail");
    std::fs::write(&path, "earlier").unwrap();
    let link = Link::to_file(&path).unwrap();
    let outcome = record::run(kernel, options, &link);
    link.finish().unwrap();
    let capture = Capture(std::fs::read(path).unwrap());
    match outcome {
        Ok(()) => assert_eq!(capture.all::<End>().len(), 1),
        Err(_) => assert_eq!(capture.0, b"earlier", "a failed set-up touched the output"),
    }
    outcome.map(|()| capture)
}

#[track_caller]
pub fn record(kernel: &dyn Kernel, line: &str) -> Capture {
    try_record(kernel, &options(line)).unwrap()
}

/// Asserts that the recording is refused, in words that include each of `parts`.
#[track_caller]
pub fn refused(kernel: &dyn Kernel, line: &str, parts: &[&str]) {
    let Err(failure) = try_record(kernel, &options(line)) else { panic!("{line} succeeded") };
    for part in parts {
        assert!(failure.to_string().contains(part), "'{part}' is not in: {failure}");
    }
}

impl Capture {
    pub fn with_data<R: Record>(&self) -> Vec<(R, Vec<u8>)> {
        let frames = CaptureReader::new(&self.0).unwrap().map(|item| match item {
            CaptureItem::Frame(frame) => frame,
            damage => panic!("{damage:?}"),
        });
        let frames = frames.filter(|frame| frame.is::<R>());
        frames.map(|frame| (frame.record().unwrap(), frame.data().unwrap().into())).collect()
    }

    pub fn all<R: Record>(&self) -> Vec<R> {
        self.with_data().into_iter().map(|(record, _)| record).collect()
    }

    /// Each CPU's sink.
    pub fn sinks(&self) -> Vec<String> {
        self.all::<TraceUnit>().into_iter().map(|unit| unit.sink).collect()
    }

    pub fn register(&self, cpu: u32, name: &str) -> u64 {
        let unit = self.all::<TraceUnit>().into_iter().find(|unit| unit.cpu == cpu).unwrap();
        unit.registers.iter().find(|register| register.0 == name).unwrap().1
    }

    /// The CPUs whose played trace is filed under `sink`, in order and without repeats.
    pub fn cpus_in(&self, sink: &str) -> Vec<u8> {
        let chunks = self.with_data::<TraceData>().into_iter().filter(|chunk| chunk.0.sink == sink);
        let mut cpus: Vec<u8> = chunks.flat_map(|(_, data)| data).collect();
        cpus.sort();
        cpus.dedup();
        cpus
    }

    /// Chunks (by length) and losses (by reason) in the order of the file.
    pub fn story(&self) -> Vec<String> {
        let event = |item| match item {
            CaptureItem::Frame(frame) if frame.is::<TraceLoss>() => {
                Some(frame.record::<TraceLoss>().unwrap().reason.name().to_owned())
            }
            CaptureItem::Frame(frame) if frame.is::<TraceData>() => {
                let data = frame.record::<TraceData>().unwrap();
                (data.offset == 0).then(|| data.chunk_len.to_string())
            }
            _ => None,
        };
        CaptureReader::new(&self.0).unwrap().filter_map(event).collect()
    }

    pub fn finding(&self, code: &str) -> Option<String> {
        self.all::<Finding>().into_iter().find(|f| f.code.as_str() == code).map(|f| f.message)
    }

    pub fn sideband(&self) -> Sideband {
        self.all::<Sideband>().into_iter().fold(Sideband::default(), |mut all, batch| {
            all.maps.extend(batch.maps);
            all.comms.extend(batch.comms);
            all
        })
    }

    /// The image's bytes, with zeros where parts are left out. `None` unless it was sent whole.
    pub fn bytes_of(&self, image: &Image) -> Option<Vec<u8>> {
        let (mut bytes, mut whole) = (vec![0; image.size as usize], false);
        let parts =
            self.with_data::<ImageData>().into_iter().filter(|part| part.0.image == image.id);
        for (number, (part, data)) in parts.enumerate() {
            assert_eq!(part.part as usize, number);
            bytes[part.offset as usize..][..data.len()].copy_from_slice(&data);
            whole = part.last;
        }
        whole.then_some(bytes)
    }
}
