//! Builds captures.

use std::collections::BTreeMap;

use coretrail_analysis::{profile::Key, report::Report};
use coretrail_code::images::Images;
pub use coretrail_encoder::program::*;
use coretrail_encoder::{Config, Context, Encoder, Formatter, Location, a64, exception};
use coretrail_format::{
    capture::{Framer, Record},
    records::*,
};
use coretrail_input::{Input, capture, model::Filter};

pub struct Program {
    pub path: &'static str,
    pub entry: usize,
    pub functions: &'static [(&'static str, &'static [u32])],
}

impl Program {
    fn code(&self) -> Vec<u32> {
        self.functions.iter().flat_map(|(_, code)| code.iter().copied()).collect()
    }
}

/// Two CPUs that share one sink.
pub struct Recording {
    bytes: Vec<u8>,
    framer: Framer,
    config: Config,
    encoders: [Option<Encoder>; 2],
    formatter: Formatter,
    images: Vec<&'static str>,
    pub sideband: Sideband,
    pub time: u64,
}

impl Recording {
    /// `options` are TRCCONFIGR's.
    pub fn new(options: u32) -> Self {
        let (mut bytes, config) =
            (Vec::new(), Config { trcconfigr: 1 | options, ..Config::default() });
        let mut recording = Self {
            framer: Framer::start([1; 16], &mut bytes),
            bytes,
            config,
            encoders: [None, None],
            formatter: Formatter::new(),
            images: Vec::new(),
            sideband: Sideband::default(),
            time: 0,
        };
        let registers = [
            ("TRCCONFIGR", config.trcconfigr),
            ("TRCIDR0", config.trcidr0),
            ("TRCIDR1", config.trcidr1),
            ("TRCIDR2", config.trcidr2),
        ];
        for cpu in 0..2 {
            let registers = registers.map(|(name, value)| (name.into(), value.into())).into();
            let trace_id = 0x10 + cpu as u8;
            recording.push(
                &TraceUnit {
                    cpu,
                    sink: "etr".into(),
                    trace_id,
                    registers,
                    traces_kernel: false,
                    traces_user: true,
                },
                &[],
            );
        }
        recording
    }

    pub fn push(&mut self, record: &impl Record, data: &[u8]) {
        self.framer.push(record, data, &mut self.bytes);
    }

    fn tick(&mut self) -> u64 {
        self.time += 10;
        self.time
    }

    pub fn map(&mut self, pid: u32, program: &Program) {
        let image =
            self.images.iter().position(|&path| path == program.path).unwrap_or_else(|| {
                let (id, elf) = (self.images.len() as u32, elf(program.functions, program.entry));
                self.push(
                    &Image {
                        id,
                        path: program.path.into(),
                        build_id: Vec::new(),
                        size: elf.len() as u64,
                    },
                    &[],
                );
                for (part, piece) in (0..).zip(elf.chunks(0x110)) {
                    let offset = u64::from(part) * 0x110;
                    let last = offset as usize + piece.len() == elf.len();
                    self.push(&ImageData { image: id, part, offset, last }, piece);
                }
                self.images.push(program.path);
                id as usize
            });
        let time = self.tick();
        self.sideband.maps.push(Map {
            time,
            pid,
            start: BASE,
            len: 0x1000,
            file_offset: 0,
            image: image as u32,
        });
    }

    pub fn exec(&mut self, pid: u32, program: &Program) {
        let time = self.tick();
        self.sideband.comms.push(Comm {
            time,
            pid,
            tid: pid,
            name: program.path[1..].into(),
            exec: true,
        });
        self.map(pid, program);
    }

    pub fn switch(&mut self, cpu: u32, pid: u32, out: bool) {
        let time = self.tick();
        self.sideband.switches.push(Switch { time, cpu, pid, tid: pid, out });
    }

    /// Executes the instructions at these indices, then takes an exception before `next`.
    pub fn run(&mut self, cpu: usize, pid: u32, program: &Program, path: &[usize], next: usize) {
        self.run_until(exception::IRQ, cpu, pid, program, path, next);
    }

    /// Executes the instructions at these indices on CPU 0, of which the last calls `mmap`.
    pub fn call_mmap(&mut self, pid: u32, program: &Program, path: &[usize], is_recorded: bool) {
        let next = path[path.len() - 1] + 1;
        self.run_until(exception::CALL, 0, pid, program, path, next);
        let call = MapCall { time: self.tick(), cpu: 0, tid: pid, address: at(next) };
        self.push(&MapCalls { calls: Vec::from_iter(is_recorded.then_some(call)) }, &[]);
    }

    fn run_until(
        &mut self,
        exception: u16,
        cpu: usize,
        pid: u32,
        program: &Program,
        path: &[usize],
        next: usize,
    ) {
        let (code, time) = (program.code(), self.tick());
        let encoder = self.encoders[cpu].get_or_insert_with(|| Encoder::new(self.config));
        encoder.timestamp(time);
        encoder.trace_on(Location::a64(at(path[0])), Context { vmid: pid, ..Context::user(pid) });
        for (&index, &following) in path.iter().zip(path[1..].iter().chain([&next])) {
            match a64::classify(code[index], at(index)) {
                Some(branch) => {
                    encoder.waypoint(branch.executed(at(index), at(following)).unwrap())
                }
                None => assert_eq!(following, index + 1),
            }
        }
        encoder.exception(exception, Location::a64(at(next)));
        encoder.flush();
        self.formatter.push(0x10 + cpu as u8, &std::mem::take(encoder.output()));
    }

    /// Empties the sink.
    pub fn drain(&mut self) -> Vec<u8> {
        self.encoders = [None, None];
        self.formatter.flush();
        std::mem::replace(&mut self.formatter, Formatter::new()).output().clone()
    }

    pub fn chunk(&mut self, follows_loss: bool) {
        let (trace, time) = (self.drain(), self.tick());
        for (offset, piece) in (0..).step_by(32).zip(trace.chunks(32)) {
            let (sink, chunk_len) = ("etr".into(), trace.len() as u64);
            self.push(
                &TraceData {
                    sink,
                    raw_cpu: None,
                    offset,
                    chunk_len,
                    time,
                    tid: None,
                    follows_loss,
                },
                piece,
            );
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let sideband = std::mem::take(&mut self.sideband);
        self.push(&sideband, &[]);
        self.chunk(false);
        self.push(&End { time: self.time }, &[]);
        self.bytes
    }
}

pub struct Analysis {
    pub input: Input,
    pub report: Report,
}

impl Analysis {
    pub fn of(capture: Vec<u8>) -> Self {
        let input = capture::read(capture.into(), Images::default()).unwrap();
        Self { report: Report::of(&input, &Filter::default(), 2, &|_| {}), input }
    }

    /// Instructions and calls, by `tid comm function`.
    pub fn counts(&self) -> BTreeMap<String, (u64, u64)> {
        let groups = self.report.traced.grouped(&self.input, &[Key::Thread, Key::Function]);
        let name = |group: coretrail_analysis::profile::Group<'_>| {
            format!(
                "{} {} {}",
                group.tid.unwrap_or(0),
                group.comm.unwrap_or("?"),
                group.name.unwrap()
            )
        };
        groups
            .into_iter()
            .map(|(group, counts)| (name(group), (counts.own, counts.calls)))
            .collect()
    }

    #[track_caller]
    pub fn assert(&self, counts: &[(&str, u64, u64)], findings: &[&str]) {
        assert_eq!(
            self.counts(),
            counts.iter().map(|&(name, own, calls)| (name.into(), (own, calls))).collect()
        );
        assert_eq!(self.codes(), findings, "{:#?}", self.report.findings);
    }

    pub fn codes(&self) -> Vec<&str> {
        self.report.findings.iter().map(|finding| finding.code.as_str()).collect()
    }
}
