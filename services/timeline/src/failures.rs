//! Tracks what went wrong in a run, and whether the run recovered from it.

use std::collections::HashMap;

use ropewalk_topology::{
    AgentOutcome, Assessment, Digest, Event, Judgement, PackageId, Role, Run, Verdict,
};

use crate::clock::Resumption;

/// Something that went wrong in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimelineFailure {
    /// The position of the event that recorded the failure.
    pub event: usize,
    /// The stored output that explains the failure, if there is any.
    pub output: Option<Digest>,
    /// Whether the package passed afterwards, the read-only agent answered, or the run continued.
    pub is_recovered: bool,
}

/// The part of a run that failed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Subject {
    Run,
    Supervisor,
    Package(PackageId),
    ReadOnlyAgent(Role),
}

impl Subject {
    fn of(role: &Role) -> Self {
        match role.package() {
            Some(package) => Self::Package(package.clone()),
            None => Self::ReadOnlyAgent(role.clone()),
        }
    }
}

#[derive(Debug, Clone)]
struct RecordedFailure {
    subject: Subject,
    event: usize,
    output: Option<Digest>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FailureTracker {
    failures: Vec<RecordedFailure>,
    /// The position at which each subject last succeeded or continued.
    recovered_at: HashMap<Subject, usize>,
    is_cancelled: bool,
}

impl FailureTracker {
    pub fn add(
        &mut self,
        position: usize,
        role: &Role,
        event: &Event,
        resumption: Option<&Resumption>,
    ) {
        self.add_failures(position, role, event);
        if resumption.is_some_and(|resumption| resumption.is_after_crash) {
            self.failures.push(RecordedFailure {
                subject: Subject::Run,
                event: position,
                output: None,
            });
        }
        self.add_recoveries(position, role, event);
    }

    pub fn earliest(&self, run: &Run) -> Option<TimelineFailure> {
        self.failures
            .iter()
            .map(|failure| TimelineFailure {
                event: failure.event,
                output: failure.output,
                is_recovered: self.is_recovered(failure, run),
            })
            .min_by_key(|failure| failure.is_recovered)
    }

    fn is_recovered(&self, failure: &RecordedFailure, run: &Run) -> bool {
        let recovered_at = self.recovered_at.get(&failure.subject);
        run.verdict() == Some(Verdict::Verified)
            || recovered_at.is_some_and(|&position| position >= failure.event)
            || matches!(&failure.subject, Subject::Package(id) if run.package_state(id).has_passed())
    }

    fn add_failures(&mut self, position: usize, role: &Role, event: &Event) {
        let mut fail = |subject, output| {
            self.failures.push(RecordedFailure {
                subject,
                event: position,
                output,
            });
        };
        match event {
            Event::AttemptFailed { failure, .. } => fail(Subject::of(role), failure.output),
            Event::AttemptEnded {
                outcome: AgentOutcome::OutOfBudget,
                ..
            }
            | Event::AnswerRefused { .. } => {
                fail(Subject::of(role), None);
            }
            Event::WorkerPanicked { package, .. } => fail(Subject::Package(package.clone()), None),
            Event::ConflictOrdered { conflict } => {
                fail(Subject::Package(conflict.later.clone()), None)
            }
            Event::PackagesSentBack { blamed } => {
                for blame in blamed {
                    fail(
                        Subject::Package(blame.package.clone()),
                        blame.failure.output,
                    );
                }
            }
            Event::RunHalted { output, .. } => fail(Subject::Run, *output),
            Event::RunInterrupted => fail(Subject::Supervisor, None),
            Event::RunCancelled => fail(Subject::Run, None),
            Event::JudgeRuled(Judgement { opinion, .. }) if !opinion.accepts => {
                fail(Subject::Run, None)
            }
            Event::VerdictGiven(evaluation) if evaluation.verdict != Verdict::Verified => {
                let output = evaluation
                    .gates
                    .iter()
                    .flat_map(|gate| &gate.findings)
                    .filter(|finding| finding.status != Assessment::Pass)
                    .find_map(|finding| finding.output);
                fail(Subject::Run, output);
            }
            _ => {}
        }
    }

    fn add_recoveries(&mut self, position: usize, role: &Role, event: &Event) {
        let mut recover = |subject| {
            self.recovered_at.insert(subject, position);
        };
        match event {
            Event::RunStarted { .. } => {
                recover(Subject::Supervisor);
                // A cancelled run is resumed only so that it can be finalized.
                if !self.is_cancelled {
                    recover(Subject::Run);
                }
            }
            // From here on it is the cancellation that explains why the run did not continue, and
            // not an earlier interruption.
            Event::RunCancelled => {
                recover(Subject::Supervisor);
                self.is_cancelled = true;
            }
            Event::PackagePassed if matches!(role, Role::Worker(_)) => recover(Subject::of(role)),
            // The judge accepts a later tree than any that it has rejected.
            Event::JudgeRuled(judgement) if judgement.opinion.accepts => {
                recover(Subject::of(role));
                if !self.is_cancelled {
                    recover(Subject::Run);
                }
            }
            Event::PlanDrafted { .. } | Event::DirectiveGiven(_) | Event::JudgeRuled { .. } => {
                recover(Subject::of(role));
            }
            _ => {}
        }
    }
}
