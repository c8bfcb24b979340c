//! The findings of a recording that never ends.

use coretrail_format::{Finding, FindingCode};

/// The latest finding of each kind. One code can have several causes, which differ in their remedy.
#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    reported: usize,
    /// Whether whole CPUs are traced, which nothing can hold still.
    pub cpu_wide: bool,
}

impl Findings {
    pub fn note(&mut self, mut finding: Finding) {
        if let Some(fix) = self.live_remedy(&finding) {
            finding.fix = fix.into();
        }
        let is_alike =
            |known: &&mut Finding| known.code == finding.code && known.fix == finding.fix;
        match self.all.iter_mut().find(is_alike) {
            Some(known) => *known = finding,
            None => self.all.push(finding),
        }
    }

    /// What takes the place of a remedy that is meant for `record`.
    fn live_remedy(&self, Finding { code, fix, .. }: &Finding) -> Option<&'static str> {
        match code {
            FindingCode::TraceLost if fix.contains("--stall") && self.cpu_wide => Some(
                "whole CPUs cannot be held still; for exact counts, observe a command or a process with --stall",
            ),
            FindingCode::TraceLost if fix.contains("--stall") => {
                Some("add --stall, or trace less with --filter")
            }
            FindingCode::TraceLost if fix.contains("to a file") => {
                Some("the link is too slow: add --stall, or trace less with --filter")
            }
            FindingCode::ImageMissing => Some(
                "if the code was still on its way, later screens have it; otherwise pass its folder with --symfs",
            ),
            _ => None,
        }
    }

    pub fn all(&self) -> &[Finding] {
        &self.all
    }

    /// Those of a kind that came up since the last call.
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
        findings.note(Finding::new(FindingCode::TraceLost, "wrapped once", "record with --stall"));
        findings.note(Finding::new(FindingCode::TraceLost, "no sink", "add a --sink"));
        assert_eq!(findings.fresh().len(), 2);
        findings.note(Finding::new(FindingCode::TraceLost, "wrapped twice", "record with --stall"));
        assert_eq!(findings.fresh(), []);
        assert_eq!(findings.all()[0].message, "wrapped twice");
        assert!(findings.all()[0].fix.starts_with("whole CPUs cannot be held still"));
    }
}
