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

use super::{Health, SourceHealth, attribute::NoCode};

impl Health {
    /// Returns a finding for everything that makes the decoded flow incomplete or doubtful.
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

    /// Explains why the trace gave no instructions. The finding names the first stage of the
    /// pipeline that had no output, because the cause lies there.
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
                "every trace unit was skipped, so no trace unit is left to decode".into(),
                "read the other findings, which say why each trace unit was skipped",
            )
        } else if size.0 == 0 {
            (
                "recording",
                "no trace was recorded".into(),
                "run `coretrail doctor`, and check that the command ran on a traced CPU and that --filter, if you gave it, covers code that ran",
            )
        } else if total.bytes == 0 {
            (
                "deframing",
                format!(
                    "none of the {size} of data in {} has the trace ID of a known trace unit",
                    counted(self.frames, "frame")
                ),
                "check the trace IDs, and whether the data is formatted or raw",
            )
        } else if total.syncs == 0 {
            (
                "synchronization",
                format!(
                    "the {} of trace contain no sync point, at which decoding could start",
                    Size(total.bytes)
                ),
                "record for longer or into a larger sink, and check that the trace protocol and the framing are the right ones",
            )
        } else if total.resumes == 0 {
            (
                "packet decoding",
                format!(
                    "the trace has {}, and no packet says that an instruction ran",
                    counted(total.packets, "packet")
                ),
                "check the trace filters, and look at `coretrail dump --packets`",
            )
        } else if !self.no_code.is_empty() {
            (
                "code lookup",
                format!(
                    "the trace has {}, but the code that ran was not found",
                    counted(total.packets, "packet")
                ),
                input.kind.remedy_for_missing_code(),
            )
        } else {
            (
                "following the code",
                format!(
                    "the trace has {}, but the decoder could not follow the code from any address in the trace",
                    counted(total.packets, "packet")
                ),
                "look at `coretrail dump --ranges` and `coretrail dump --packets` to see where decoding stops",
            )
        };
        let message = format!("no instructions were decoded: {why} (stage: {stage})");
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
    /// Describes the gaps that have this `reason`, if there are any. An example is `3 gaps (the
    /// first on cpu0, in chunk 1 at offset 0x40)`.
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
        for loss in &self.trace.losses {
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
            let code = match reason {
                LossReason::SNAPSHOT => FindingCode::SnapshotWrapped,
                _ => FindingCode::TraceLost,
            };
            Finding::new(code, format!("{what} ({})", facts.join("; ")), self.applicable(fix))
        };
        let mut findings: Vec<Finding> = sums.into_iter().map(describe).collect();
        let explained = |finding: &Finding| {
            [FindingCode::CaptureDamaged, FindingCode::CaptureTruncated, FindingCode::TraceLost]
                .contains(&finding.code)
        };
        if self.trace.losses.is_empty() && !self.input.findings.iter().any(explained) {
            findings.extend(self.gaps_for(GapReason::Lost).map(|gaps| {
                let message = format!("trace was lost because a sink wrapped or a ring buffer was full, which left {gaps}");
                Finding::new(
                    FindingCode::TraceLost,
                    message,
                    "record into a larger buffer, or trace less code",
                )
            }));
        }
        findings
    }

    /// Leaves out those `remedies` that advise a flag which was given. They are separated by
    /// `, or `, and one of them must name no flag.
    fn applicable(&self, remedies: &str) -> String {
        let flags = &self.trace.request.flags;
        let is_given = |word: &str| {
            flags.iter().any(|flag| flag == word || flag == "--snapshot" && word == "--stall")
        };
        let applies =
            |remedy: &&str| remedy.contains("without") || !remedy.split(' ').any(is_given);
        remedies.split(", or ").filter(applies).collect::<Vec<_>>().join(", or ")
    }

    fn without_code(&self) -> Vec<Finding> {
        let mut missing = Vec::new();
        let mut ambiguous = Vec::new();
        let mut findings = Vec::new();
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
                "two images were mapped at the same addresses, one after the other, within one chunk of trace, so it is not known which of them ran: {}",
                some_of(ambiguous)
            );
            let fix = "keep libraries loaded while tracing, or shorten the chunks with --stall --flush-interval 5ms, or record with --timestamps on a core whose trace clock is the system counter";
            findings.push(Finding::new(
                FindingCode::MappingAmbiguous,
                message,
                self.applicable(fix),
            ));
        }
        if !self.health.mismatches.is_empty() {
            let places = self.health.mismatches.iter().map(|(image, tally)| {
                let name =
                    image.map_or("unknown code".into(), |id| self.input.images.get(id).describe());
                format!("{name} ({}, from {})", counted(tally.count, "time"), tally.least)
            });
            let message = format!(
                "the trace cannot have come from this code, so its counts may be wrong: {}",
                some_of(places)
            );
            let fix = "supply the same binary that ran; the decoder cannot follow code that was patched or rewritten while it ran";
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
                "turn off timestamps, cycle counts or branch broadcast, or send the trace of fewer CPUs to this sink",
            ),
            (
                GapReason::BadPacket,
                FindingCode::TraceDamaged,
                "some packets were malformed or had reserved encodings",
                "check that the register values belong to the trace unit that wrote this trace; `coretrail dump --packets` shows the bytes",
            ),
            (
                GapReason::Unsynced,
                FindingCode::TraceUnsynced,
                "the trace before the first sync point cannot be decoded (this is usual after a sink wraps)",
                "record into a larger buffer if the beginning matters",
            ),
            (
                GapReason::EmptyReturnStack,
                FindingCode::ReturnStackEmpty,
                "the targets of some returns are unknown, because the calls that put them on the return stack were not decoded",
                "supply the missing code, or record without the return stack",
            ),
            (
                GapReason::UnsupportedIsa,
                FindingCode::IsaUnsupported,
                "the core ran Jazelle or ThumbEE code that coretrail cannot decode",
                "there is no remedy, but the rest of the trace is decoded correctly",
            ),
        ];
        let finding = |(reason, code, what, fix)| {
            Some(Finding::new(code, format!("{what}, which left {}", self.gaps_for(reason)?), fix))
        };
        let mut findings: Vec<Finding> = KINDS.into_iter().filter_map(finding).collect();
        if self.health.damaged_frames > 0 {
            let message =
                format!("{} ended early", counted(self.health.damaged_frames, "formatter frame"));
            findings.push(Finding::new(
                FindingCode::TraceDamaged,
                message,
                "check that the whole buffer was saved",
            ));
        }
        findings
    }

    fn strays(&self) -> Vec<Finding> {
        let mut named = Vec::new();
        let mut unknown = Vec::new();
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
        // If every trace unit was skipped, there is no CPU to which the user could assign these
        // IDs.
        let unknown = (!unknown.is_empty() && !self.trace.sources.is_empty()).then(|| {
            let message = format!(
                "data was left out because its trace IDs do not belong to any CPU: {}",
                some_of(unknown)
            );
            Finding::new(
                FindingCode::TraceIdUnknown,
                message,
                "if the data comes from CPUs, assign each ID with --trace-id ID=CPU",
            )
        });
        named.into_iter().chain(unknown).collect()
    }

    fn doubts(&self) -> Vec<Finding> {
        let total = &self.total;
        let mut findings = Vec::new();
        // Captures and perf.data files state the length of their trace, so their readers notice a
        // cut.
        let is_bare = matches!(self.input.kind, InputKind::Snapshot | InputKind::RawDump);
        if is_bare && total.truncated_packets > 0 {
            let message = "the trace ends inside a packet, so the end of the trace is missing";
            let fix = "copy the buffer again, and stop the trace unit before you read its sink";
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
            let fix = "`coretrail dump --ranges` marks these instructions as assumed; to avoid this, keep the trace from the start of a sync point";
            findings.push(Finding::new(FindingCode::ContextAssumed, message, fix));
        }
        if total.unknown_paths > 0 {
            let message = format!(
                "{} in {} are missing from the profile, because the trace does not say which path they took",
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
                    "some trace could not be decoded, because the input does not say which process it belongs to ({})",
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

const SHARED_SINK_REMEDY: &str = "record with --stall, or give --pin one CPU of each sink, or keep the threads from using two CPUs of one sink";

/// Returns the description of a loss, and its remedy.
fn explain_loss(reason: LossReason, sink: &str) -> (String, &'static str) {
    match reason {
        LossReason::WRAP => (
            format!("{sink} wrapped before it was emptied"),
            "record into a larger sink, or record with --stall, or trace less with --filter",
        ),
        LossReason::SNAPSHOT => (
            format!("the snapshot in {sink} wrapped, so it holds only the end of the run"),
            "to count the whole run, record without --snapshot",
        ),
        LossReason::FULL_RING => (
            format!("the AUX ring of {sink} was full"),
            "record with a larger ring, or trace less code",
        ),
        LossReason::SLOW_LINK => (
            format!(
                "the link was too slow for the trace of {sink}, and the device's spool was full"
            ),
            "allow a larger spool with --spool-memory and --spool-disk, or record with --stall, or trace less code",
        ),
        LossReason::RING_END => (
            format!(
                "{sink} reached the end of its ring, and missed the code that ran until its interrupt was served"
            ),
            "record with --stall, or give a --buffer-size that holds the whole run",
        ),
        LossReason::FLUSH_PAUSE => (
            format!("code kept running while tracing was paused to empty {sink}"),
            "record with --stall, or record into a larger sink",
        ),
        LossReason::NO_SINK => (
            "code ran on CPUs that cannot send trace to any of the chosen sinks".into(),
            "add a --sink for their cluster, or keep the command off those CPUs with --pin",
        ),
        LossReason::CPU_HOTPLUG => (
            "code ran on CPUs that came online during the recording".into(),
            "bring the CPUs online before recording, and keep them online",
        ),
        LossReason::SINK_STOPPED => (
            format!(
                "the driver may have dropped trace of {sink}, because two CPUs started or stopped using that sink at the same time"
            ),
            SHARED_SINK_REMEDY,
        ),
        LossReason::SINK_STALE => (
            format!(
                "the driver dropped trace of {sink}, because two CPUs started or stopped using that sink at the same time"
            ),
            SHARED_SINK_REMEDY,
        ),
        LossReason::START_FAILED => {
            (format!("tracing into {sink} failed to start"), "run `coretrail doctor`")
        }
        other => (format!("trace for {sink} was lost: {}", other.name()), "run `coretrail doctor`"),
    }
}
