//! Turns the health of a trace into findings.

use std::collections::{BTreeMap, BTreeSet};

use coretrail_decode::GapReason;
use coretrail_format::{
    Finding, FindingCode,
    records::LossReason,
    text::{Count, Size, counted, some_of},
};
use coretrail_input::{
    Input,
    model::{InputKind, Trace},
};

use super::{Health, SourceHealth, spaces::NoCode};

impl Health {
    /// Everything that makes the decoded flow incomplete or doubtful.
    pub fn findings(&self, input: &Input) -> Vec<Finding> {
        let Some(trace) = &input.trace else { return Vec::new() };
        let report = Report { health: self, total: self.total(), input, trace };
        let mut findings = report.lost();
        findings.extend(report.without_code());
        findings.extend(report.gaps());
        findings.extend(report.strays());
        findings.extend(report.doubts());
        findings
    }

    /// For trace that yielded no instruction, the first stage that came up empty.
    pub fn why_empty(&self, input: &Input) -> Finding {
        let total = self.total();
        let size = Size(input.trace.as_ref().map_or(0, Trace::bytes));
        let skips_units =
            input.findings.iter().any(|f| f.code == FindingCode::TraceUnitUnsupported);
        let (stage, why, fix) = if self.sources.is_empty()
            && (skips_units || input.kind == InputKind::Snapshot)
        {
            (
                "configuration",
                "no trace unit is left to decode".into(),
                "see the finding that says why each was skipped",
            )
        } else if size.0 == 0 {
            (
                "recording",
                "the input holds no trace bytes".into(),
                "run `coretrail doctor`, and check that the command ran on a traced CPU and passes the filters",
            )
        } else if total.bytes == 0 {
            (
                "deframing",
                format!(
                    "none of the {size} in {} belongs to a known trace unit",
                    counted(self.frames, "frame")
                ),
                "check the trace IDs, and whether the data is formatted or raw",
            )
        } else if total.syncs == 0 {
            (
                "synchronization",
                format!("{} of trace hold no sync point", Size(total.bytes)),
                "record for longer or into a larger sink, and check the protocol and the framing",
            )
        } else if total.resumes == 0 {
            (
                "packet decoding",
                format!("{} describe no executed instruction", counted(total.packets, "packet")),
                "check the trace filters, and look at `coretrail dump --packets`",
            )
        } else if !self.no_code.is_empty() {
            (
                "code lookup",
                format!(
                    "{} were decoded, but their code is not at hand",
                    counted(total.packets, "packet")
                ),
                input.kind.remedy_for_missing_code(),
            )
        } else {
            (
                "following the code",
                format!("{} led through no instruction", counted(total.packets, "packet")),
                "look at `coretrail dump --ranges` and `coretrail dump --packets`",
            )
        };
        let message = format!("no instructions: the first empty stage is {stage}, as {why}");
        Finding::new(FindingCode::NoInstructions, message, fix)
    }
}

struct Report<'a> {
    health: &'a Health,
    total: SourceHealth,
    input: &'a Input,
    trace: &'a Trace,
}

impl Report<'_> {
    /// `3 gaps (the first in cpu0 at chunk 1, offset 0x40)`, if there are any for `reason`.
    fn gaps_for(&self, reason: GapReason) -> Option<String> {
        let sources = self.trace.sources.iter().zip(&self.health.sources);
        let firsts = sources
            .filter_map(|(source, health)| Some((health.gaps.get(&reason)?.least, &source.name)));
        let ((chunk, offset), name) = firsts.min()?;
        let gaps = counted(self.total.gaps[&reason].count, "gap");
        Some(format!(
            "{gaps} (the first on {name}, in chunk {} at offset {offset:#x})",
            chunk.index
        ))
    }

    fn lost(&self) -> Vec<Finding> {
        #[derive(Default)]
        struct Sum {
            times: u64,
            bytes: u64,
            nanoseconds: u64,
            cpus: BTreeSet<u32>,
        }
        let mut sums: BTreeMap<(LossReason, &str), Sum> = BTreeMap::new();
        // A snapshot is meant to overwrite.
        for loss in self.trace.losses.iter().filter(|loss| loss.reason != LossReason::SNAPSHOT) {
            let sum = sums.entry((loss.reason, &loss.sink)).or_default();
            sum.times += 1;
            sum.bytes = sum.bytes.saturating_add(loss.bytes.unwrap_or(0));
            sum.nanoseconds = sum.nanoseconds.saturating_add(loss.nanoseconds.unwrap_or(0));
            sum.cpus.extend(&loss.cpus);
        }
        let describe = |((reason, sink), sum): ((LossReason, &str), Sum)| {
            let (what, fix) = explain_loss(reason, sink);
            let mut facts = vec![counted(sum.times, "time")];
            facts.extend((sum.bytes > 0).then(|| format!("{} in all", Size(sum.bytes))));
            facts.extend(
                (sum.nanoseconds > 0)
                    .then(|| format!("for {:.3} ms", sum.nanoseconds as f64 / 1e6)),
            );
            facts.extend(
                (!sum.cpus.is_empty())
                    .then(|| format!("CPUs {}", some_of(sum.cpus.iter().map(u32::to_string)))),
            );
            Finding::new(FindingCode::TraceLost, format!("{what} ({})", facts.join("; ")), fix)
        };
        let mut findings: Vec<Finding> = sums.into_iter().map(describe).collect();
        let explained = |finding: &Finding| {
            [FindingCode::CaptureDamaged, FindingCode::CaptureTruncated, FindingCode::TraceLost]
                .contains(&finding.code)
        };
        if self.trace.losses.is_empty() && !self.input.findings.iter().any(explained) {
            findings.extend(self.gaps_for(GapReason::Lost).map(|gaps| {
                let message = format!("a sink wrapped or a ring was full, leaving {gaps}");
                Finding::new(
                    FindingCode::TraceLost,
                    message,
                    "record into a larger buffer, or trace less",
                )
            }));
        }
        findings
    }

    fn without_code(&self) -> Vec<Finding> {
        let (mut missing, mut ambiguous, mut findings) = (Vec::new(), Vec::new(), Vec::new());
        let mut tallies: Vec<_> = self.health.no_code.iter().collect();
        tallies.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.count));
        for (&why, tally) in tallies {
            let gaps = counted(tally.count, "gap");
            let image = |id| format!("{} ({gaps})", self.input.images.get(id).describe());
            match why {
                NoCode::Image(id) if self.input.images.get(id).is_probe_page() => {}
                NoCode::Image(id) => missing.push(image(id)),
                NoCode::Unmapped => {
                    missing.push(format!("unmapped addresses from {} ({gaps})", tally.least))
                }
                NoCode::Ambiguous(old, new) => {
                    ambiguous.push(format!("{} or {}", self.input.images.get(old).path, image(new)))
                }
                NoCode::Untraced | NoCode::Ownerless => {}
            }
        }
        if !missing.is_empty() {
            let message =
                format!("trace runs through code that was not found: {}", missing.join(", "));
            findings.push(Finding::new(
                FindingCode::ImageMissing,
                message,
                self.input.kind.remedy_for_missing_code(),
            ));
        }
        if !ambiguous.is_empty() {
            let message = format!(
                "other code was mapped at the same addresses within one chunk of trace, so it is not known which ran: {}",
                some_of(ambiguous)
            );
            let fix = "keep libraries loaded while tracing, shorten the chunks with --stall --flush-interval 5ms, or record with --timestamps on a core whose trace clock is the system counter";
            findings.push(Finding::new(FindingCode::MappingAmbiguous, message, fix));
        }
        if !self.health.mismatches.is_empty() {
            let places = self.health.mismatches.iter().map(|(image, tally)| {
                let name =
                    image.map_or("unknown code".into(), |id| self.input.images.get(id).describe());
                format!("{name} ({}, from {})", counted(tally.count, "time"), tally.least)
            });
            let message = format!(
                "the trace cannot have come from this code, so its counts are not to be trusted: {}",
                some_of(places)
            );
            let fix = "use the very binary that ran; code that was patched or rewritten while it ran cannot be followed";
            findings.push(Finding::new(FindingCode::CodeMismatch, message, fix));
        }
        findings
    }

    fn gaps(&self) -> Vec<Finding> {
        const KINDS: [(GapReason, FindingCode, &str, &str); 5] = [
            (
                GapReason::Overflow,
                FindingCode::TraceLost,
                "a trace unit's FIFO overflowed",
                "turn off timestamps, cycle counts or branch broadcast, or trace fewer CPUs into the sink",
            ),
            (
                GapReason::BadPacket,
                FindingCode::TraceDamaged,
                "packets were malformed or reserved",
                "check that the registers are those of the trace unit; `coretrail dump --packets` shows the bytes",
            ),
            (
                GapReason::Unsynced,
                FindingCode::TraceUnsynced,
                "trace begins before its first sync point, as after a wrap",
                "record into a larger buffer if the beginning matters",
            ),
            (
                GapReason::EmptyReturnStack,
                FindingCode::ReturnStackEmpty,
                "returns relied on calls that were not decoded",
                "supply the missing code, or record without the return stack",
            ),
            (
                GapReason::UnsupportedIsa,
                FindingCode::IsaUnsupported,
                "the core ran Jazelle or ThumbEE code",
                "none; the rest of the trace is sound",
            ),
        ];
        let finding = |(reason, code, what, fix)| {
            Some(Finding::new(code, format!("{what}, leaving {}", self.gaps_for(reason)?), fix))
        };
        let mut findings: Vec<Finding> = KINDS.into_iter().filter_map(finding).collect();
        if self.health.damaged_frames > 0 {
            let message =
                format!("{} ended early", counted(self.health.damaged_frames, "formatter frame"));
            findings.push(Finding::new(
                FindingCode::TraceDamaged,
                message,
                "check that the buffer was saved whole",
            ));
        }
        findings
    }

    fn strays(&self) -> Vec<Finding> {
        let (mut named, mut unknown) = (Vec::new(), Vec::new());
        for (&(buffer, id), &bytes) in &self.health.stray {
            let buffer = &self.trace.buffers[buffer];
            match buffer.other_sources.iter().find(|(known, _)| *known == id) {
                Some((_, name)) => named.push(format!("{name} (ID {id:#04x}, {})", Size(bytes))),
                None => unknown.push(format!("{id:#04x} ({} in {})", Size(bytes), buffer.name)),
            }
        }
        let named = (!named.is_empty()).then(|| {
            let message =
                format!("sources that are not instruction trace were left out: {}", some_of(named));
            Finding::new(
                FindingCode::SourceNotDecoded,
                message,
                "read them with a decoder for their protocol",
            )
        });
        // With every trace unit skipped, there is no CPU to assign them to.
        let unknown = (!unknown.is_empty() && !self.trace.sources.is_empty()).then(|| {
            let message =
                format!("trace IDs that belong to no CPU were left out: {}", some_of(unknown));
            Finding::new(
                FindingCode::TraceIdUnknown,
                message,
                "if they are CPUs, assign them with --trace-id ID=CPU",
            )
        });
        named.into_iter().chain(unknown).collect()
    }

    fn doubts(&self) -> Vec<Finding> {
        let total = &self.total;
        let mut findings = Vec::new();
        // The other inputs say how long their trace is.
        let is_bare = matches!(self.input.kind, InputKind::Snapshot | InputKind::RawDump);
        if is_bare && total.truncated_packets > 0 {
            let message = "the trace ends inside a packet, so what came after is missing";
            let fix = "copy the buffer again; stop the trace unit before reading its sink";
            findings.push(Finding::new(FindingCode::TraceCut, message, fix));
        }
        if total.context_assumed {
            let sources = self.trace.sources.iter().zip(&self.health.sources);
            let names = sources
                .filter(|(_, health)| health.context_assumed)
                .map(|(source, _)| source.name.clone());
            let message = format!(
                "trace of {} came without a Context packet, so its execution state was inferred from its addresses ({})",
                some_of(names),
                counted(total.assumed_instructions, "instruction")
            );
            let fix = "`coretrail dump --ranges` marks what was assumed; record from the start of a sync point to avoid it";
            findings.push(Finding::new(FindingCode::ContextAssumed, message, fix));
        }
        if total.unknown_paths > 0 {
            let message = format!(
                "{} in {} ran along paths that the trace does not give, and are not in the profile",
                counted(total.unknown_path_instructions, "instruction"),
                counted(total.unknown_paths, "Q element")
            );
            findings.push(Finding::new(
                FindingCode::PathUnknown,
                message,
                "record with Q elements turned off",
            ));
        }
        let ownerless = self.health.no_code.get(&NoCode::Ownerless);
        if (total.threadless_instructions > 0 || ownerless.is_some())
            && matches!(self.input.kind, InputKind::Capture | InputKind::PerfData)
        {
            let counts = (total.threadless_instructions > 0).then(|| {
                format!(
                    "{} of {} instructions belong to no known thread",
                    Count(total.threadless_instructions),
                    Count(total.instructions)
                )
            });
            let gaps = ownerless.map(|tally| {
                format!(
                    "trace could not be followed, as nothing says which process ran it ({})",
                    counted(tally.count, "gap")
                )
            });
            let message = counts.into_iter().chain(gaps).collect::<Vec<_>>().join("; ");
            let fix = "record on a kernel built with CONFIG_PID_IN_CONTEXTIDR, from the initial PID namespace";
            findings.push(Finding::new(FindingCode::ThreadUnknown, message, fix));
        }
        findings
    }
}

/// What a loss means, and its remedy.
fn explain_loss(reason: LossReason, sink: &str) -> (String, &'static str) {
    match reason {
        LossReason::WRAP => (
            format!("{sink} wrapped before it was emptied"),
            "record into a larger sink, or with --stall, or trace less with --filter",
        ),
        LossReason::FULL_RING => {
            (format!("the AUX ring of {sink} was full"), "record with a larger ring, or trace less")
        }
        LossReason::SLOW_LINK => (
            format!("the link was too slow for the trace of {sink}"),
            "run the agent on the device and record to a file there, or trace less",
        ),
        LossReason::FLUSH_PAUSE => (
            format!("code ran on while tracing paused to empty {sink}"),
            "record with --stall, or into a larger sink",
        ),
        LossReason::NO_SINK => (
            "code ran on CPUs that reach no chosen sink".into(),
            "add a --sink for their cluster, or keep the command off them with --pin",
        ),
        LossReason::CPU_HOTPLUG => (
            "code ran on CPUs that came online during the recording".into(),
            "bring the CPUs online before recording, and keep them so",
        ),
        LossReason::SINK_STOPPED => (
            format!(
                "the driver may have dropped trace of {sink}, as two CPUs started or stopped on it at once"
            ),
            "keep the threads on one CPU of each sink with --pin, or trace whole CPUs with -C",
        ),
        LossReason::START_FAILED => {
            (format!("tracing into {sink} failed to start"), "run `coretrail doctor`")
        }
        other => (format!("trace for {sink} was lost: {}", other.name()), "run `coretrail doctor`"),
    }
}
