//! Collects the findings of a live recording without repeating them.

use coretrail_format::{Finding, FindingCode, records::LossReason};

/// The latest finding of each kind. One code can have several causes, which differ in their remedy.
#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    reported: usize,
    /// Whether whole CPUs are traced. `--stall` cannot pause those.
    pub cpu_wide: bool,
}

impl Findings {
    /// Adds a finding. If it reports lost trace, `loss` is the reason for the loss.
    pub fn note(&mut self, mut finding: Finding, loss: Option<LossReason>) {
        if let Some(fix) = self.live_remedy(&finding.code, loss) {
            finding.fix = fix.into();
        }
        let is_alike =
            |known: &&mut Finding| known.code == finding.code && known.fix == finding.fix;
        match self.all.iter_mut().find(is_alike) {
            Some(known) => *known = finding,
            None => self.all.push(finding),
        }
    }

    /// Returns the remedy for `top`, where the usual one applies only to `record`.
    fn live_remedy(&self, code: &FindingCode, loss: Option<LossReason>) -> Option<&'static str> {
        match loss {
            Some(LossReason::WRAP | LossReason::FLUSH_PAUSE) if self.cpu_wide => Some(
                "whole CPUs cannot be held still; for exact counts, observe a command or a process with --stall",
            ),
            Some(LossReason::WRAP | LossReason::FLUSH_PAUSE) => {
                Some("add --stall, or trace less with --filter")
            }
            Some(LossReason::SLOW_LINK) => {
                Some("the link is too slow: add --stall, or trace less with --filter")
            }
            _ if *code == FindingCode::ImageMissing => Some(
                "if the code was still on its way, later screens have it; otherwise pass its folder with --symfs",
            ),
            _ => None,
        }
    }

    pub fn all(&self) -> &[Finding] {
        &self.all
    }

    /// Returns the findings whose kind first appeared since the last call.
    pub fn fresh(&mut self) -> &[Finding] {
        &self.all[std::mem::replace(&mut self.reported, self.all.len())..]
    }

    pub fn workload_failed(&self) -> bool {
        self.all
            .iter()
            .any(|f| matches!(f.code, FindingCode::WorkloadFailed | FindingCode::WorkloadKilled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_of_loss_is_reported_once_with_a_remedy_that_applies() {
        let mut findings = Findings { cpu_wide: true, ..Findings::default() };
        findings.note(
            Finding::new(FindingCode::TraceLost, "wrapped once", "record with --stall"),
            Some(LossReason::WRAP),
        );
        findings.note(
            Finding::new(FindingCode::TraceLost, "no sink", "add a --sink"),
            Some(LossReason::NO_SINK),
        );
        assert_eq!(findings.fresh().len(), 2);
        findings.note(
            Finding::new(FindingCode::TraceLost, "wrapped twice", "record with --stall"),
            Some(LossReason::WRAP),
        );
        assert_eq!(findings.fresh(), []);
        assert_eq!(findings.all()[0].message, "wrapped twice");
        assert!(findings.all()[0].fix.starts_with("whole CPUs cannot be held still"));
    }
}
