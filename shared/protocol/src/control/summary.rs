//! What a capture holds, counted while it is written.

use std::fmt::Write;

use coretrail_format::{
    Finding, FindingCode,
    capture::Record,
    records::{End, LossReason, SampleLoss, Samples, SpeData, TraceData, TraceLoss, WorkloadEnd},
    text::{Plain, Size, counted},
};

use crate::Outcome;

/// A working agent stays far below these limits. They bound the memory that a faulty one makes the
/// host use.
const MAX_SINKS: usize = 4096;
const MAX_FINDINGS: usize = 256;

/// The totals of a capture, for the closing lines of `record`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CaptureSummary {
    /// The length of the capture.
    pub bytes: u64,
    /// Bytes of trace, by sink.
    pub trace: Vec<(String, u64)>,
    pub samples: u64,
    pub lost_samples: u64,
    /// How often trace was lost, and how many bytes as far as that is known.
    pub losses: u64,
    pub lost_bytes: u64,
    pub findings: Vec<Finding>,
    pub workload: Option<WorkloadEnd>,
    /// Whether the end frame came.
    pub complete: bool,
}

impl CaptureSummary {
    /// Counts the frame of `kind` that has this `payload`.
    pub fn count(&mut self, kind: u16, payload: &[u8]) {
        self.bytes += (coretrail_format::capture::FrameHeader::LEN + payload.len()) as u64;
        let _ = self.try_count(kind, payload);
    }

    fn try_count(&mut self, kind: u16, payload: &[u8]) -> postcard::Result<()> {
        match kind {
            TraceData::KIND => {
                let (TraceData { sink, .. }, data) = postcard::take_from_bytes(payload)?;
                match self.trace.iter().position(|(name, _)| *name == sink) {
                    Some(at) => self.trace[at].1 += data.len() as u64,
                    None if self.trace.len() < MAX_SINKS => {
                        self.trace.push((sink, data.len() as u64));
                    }
                    None => {}
                }
            }
            TraceLoss::KIND => {
                let TraceLoss { reason, bytes, .. } = postcard::from_bytes(payload)?;
                // A snapshot overwrites on purpose.
                if reason != LossReason::SNAPSHOT {
                    self.losses += 1;
                    self.lost_bytes = self.lost_bytes.saturating_add(bytes.unwrap_or(0));
                }
            }
            Samples::KIND => {
                self.samples += u64::from(postcard::from_bytes::<Samples>(payload)?.count)
            }
            SpeData::KIND => {
                self.samples += u64::from(postcard::from_bytes::<SpeData>(payload)?.count)
            }
            SampleLoss::KIND => {
                let SampleLoss { full_ring, slow_link, .. } = postcard::from_bytes(payload)?;
                let lost = full_ring.saturating_add(slow_link);
                self.lost_samples = self.lost_samples.saturating_add(lost);
            }
            Finding::KIND if self.findings.len() < MAX_FINDINGS => {
                self.findings.push(postcard::from_bytes(payload)?);
            }
            WorkloadEnd::KIND => self.workload = Some(postcard::from_bytes(payload)?),
            End::KIND => self.complete = true,
            _ => {}
        }
        Ok(())
    }

    /// Returns the bytes of trace from all sinks.
    pub fn trace_bytes(&self) -> u64 {
        self.trace.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Whether the capture holds neither trace nor samples.
    pub fn is_empty(&self) -> bool {
        self.trace_bytes() == 0 && self.samples == 0
    }

    /// How `record` ended. A command that failed comes first, since it explains an empty result.
    pub fn outcome(&self) -> Outcome {
        if !self.complete {
            Outcome::Failed
        } else if self.workload.as_ref().is_some_and(WorkloadEnd::failed) {
            Outcome::WorkloadFailed
        } else if self.is_empty() {
            Outcome::Empty
        } else {
            Outcome::Done
        }
    }

    /// The agent's findings, and those that follow from the counts.
    pub fn all_findings(&self) -> Vec<Finding> {
        let mut derived = Vec::from_iter(self.workload.as_ref().and_then(WorkloadEnd::finding));
        if self.losses > 0 {
            let mut message = format!("trace was lost {}", counted(self.losses, "time"));
            if self.lost_bytes > 0 {
                let _ = write!(message, ", {} or more in all", Size(self.lost_bytes));
            }
            let fix = "`coretrail analyze` gives the reasons for each CPU, with their remedies";
            derived.push(Finding::new(FindingCode::TraceLost, message, fix));
        }
        if self.lost_samples > 0 {
            let message = format!("lost {}", counted(self.lost_samples, "sample"));
            let fix =
                "sample less often, or copy less stack; `coretrail analyze` gives the reasons";
            derived.push(Finding::new(FindingCode::SamplesLost, message, fix));
        }
        if !self.complete {
            let fix = "what came before the cut can be analyzed; record again for the rest";
            derived.push(Finding::new(
                FindingCode::CaptureTruncated,
                "the capture has no end frame",
                fix,
            ));
        } else if self.is_empty() && derived.is_empty() && self.findings.is_empty() {
            let message = "the kernel delivered no trace and no samples";
            let fix =
                "`coretrail analyze` says more; check that the target ran on the recorded CPUs";
            derived.push(Finding::new(FindingCode::NothingRecorded, message, fix));
        }
        derived.retain(|new| self.findings.iter().all(|known| known.code != new.code));
        derived.extend_from_slice(&self.findings);
        derived
    }

    /// Describes the contents, as in `1.5 MiB of trace (tmc_etf0 1.0 MiB, tmc_etf1 512.0 KiB) and
    /// 20 samples`.
    pub fn contents(&self) -> String {
        let mut text = String::new();
        if self.trace_bytes() > 0 {
            text = format!("{} of trace (", Size(self.trace_bytes()));
            match &self.trace[..] {
                [(sink, _)] => text += &coretrail_format::text::plain(sink),
                sinks if sinks.len() > 4 => text += &counted(sinks.len() as u64, "sink"),
                sinks => {
                    for (i, (sink, bytes)) in sinks.iter().enumerate() {
                        let comma = if i > 0 { ", " } else { "" };
                        let _ = write!(text, "{comma}{} {}", Plain(sink), Size(*bytes));
                    }
                }
            }
            text += if self.samples > 0 { ") and " } else { ")" };
        }
        if self.samples > 0 {
            text += &counted(self.samples, "sample");
        }
        if text.is_empty() { "no trace and no samples".into() } else { text }
    }

    /// The closing lines of `record`, for a capture at `path`.
    pub fn summary(&self, path: &std::path::Path) -> String {
        let path = path.to_string_lossy();
        let contents = self.contents();
        let size = Size(self.bytes);
        let mut text = format!("Recorded {contents} in {} ({size})\n", Plain(&path));
        for finding in self.all_findings() {
            let _ = writeln!(text, "{finding}");
        }
        text
    }
}
