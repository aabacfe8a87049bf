//! Keeps what a hidden check printed from a reader who could pass it on to workers.

use ropewalk_topology::{Digest, Failure, Finding, Run, Sample};

/// Whether a report may quote the output of a hidden check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HiddenOutput {
    /// The report is for the user.
    Show,
    /// The report is for an agent that writes workers' tasks, or sends them messages.
    Omit,
}

impl HiddenOutput {
    /// Returns the output of a failure, if the report may quote it.
    pub(crate) fn of_failure(self, failure: &Failure) -> Option<Digest> {
        failure
            .output
            .filter(|_| self == Self::Show || !failure.hidden)
    }

    /// Returns the output of a finding, if the report may quote it.
    pub(crate) fn of_finding(self, run: &Run, finding: &Finding) -> Option<Digest> {
        let is_visible = |input_hash| {
            let evidence = run.evidence_with_hash(input_hash, Sample::First);
            evidence.is_some_and(|evidence| !run.plan().checks[&evidence.check].hidden)
        };
        let may_quote = self == Self::Show || finding.evidence.iter().all(is_visible);
        finding.output.filter(|_| may_quote)
    }
}
