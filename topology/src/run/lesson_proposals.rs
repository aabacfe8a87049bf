//! Derives the lessons that a verified run proposes, with the events that support them.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Run;
use crate::lessons::{
    CommitFiles, InjectedLesson, Lesson, LessonAuthor, LessonOccurrence, LessonProposal,
    LessonStatement, SourceEvent,
};
use crate::merge::RejectedPackage;
use crate::{
    CheckId, CheckStatus, CommitId, Digest, Event, EventRecord, Evidence, PackageId, PathContent,
    Plan, RepoPath, Role, Sample, Secrets, TreeId,
};

/// Marks a line of an agent's final message as something to remember.
const NOTE_PREFIX: &str = "LESSON:";
const MAX_NOTES_PER_PACKAGE: usize = 3;
const MAX_PER_RUN: usize = 32;

/// What the reducer collects during a run so that lessons can be proposed at its end.
#[derive(Debug, Clone, Default)]
pub(super) struct LessonTracker {
    /// The lessons of each session. A session that started without any has an empty entry, so that
    /// it gets none later.
    pub(super) injected: HashMap<Role, Vec<InjectedLesson>>,
    /// The checks that the user wrote, as opposed to a planner.
    given_checks: HashSet<CheckId>,
    /// The first execution of a check for each input hash.
    checked: HashMap<Digest, SourceEvent>,
    /// The agents' notes, by the commit of the change that each agent made.
    notes: HashMap<CommitId, (SourceEvent, Vec<String>)>,
    interactions: Vec<Interaction>,
}

/// Two sets of changed files that passed a check separately and failed it together.
#[derive(Debug, Clone)]
struct Interaction {
    sides: [BTreeSet<RepoPath>; 2],
    blame_event: SourceEvent,
    /// The input hash of the check that the blamed package passed alone.
    evidence: Digest,
}

/// A lesson that has not been checked against the run's secrets and files yet.
struct DraftLesson {
    lesson: Lesson,
    author: LessonAuthor,
    events: Vec<SourceEvent>,
    evidence: Option<Digest>,
}

impl LessonTracker {
    pub fn new(plan: &Plan) -> Self {
        Self {
            given_checks: plan.checks.keys().cloned().collect(),
            ..Self::default()
        }
    }

    /// Takes note of an event that has been applied.
    pub fn observe(&mut self, record: &EventRecord) {
        let source = || SourceEvent {
            session: record.session.clone(),
            seq: record.seq,
        };
        match &record.event {
            Event::AttemptStarted { .. } | Event::ConsultationStarted { .. } => {
                self.injected
                    .entry(record.session.role.clone())
                    .or_default();
            }
            Event::CheckFinished(evidence) if !evidence.is_advisory => {
                self.checked
                    .entry(evidence.input_hash)
                    .or_insert_with(source);
            }
            Event::AttemptEnded {
                capture,
                summary: Some(summary),
                ..
            } => {
                let marked = summary
                    .lines()
                    .filter_map(|line| line.trim_start().strip_prefix(NOTE_PREFIX));
                let notes: Vec<String> = marked
                    .take(MAX_NOTES_PER_PACKAGE)
                    .map(str::to_owned)
                    .collect();
                if let Some(change) = capture.change().filter(|_| !notes.is_empty()) {
                    self.notes
                        .insert(change.snapshot.commit.clone(), (source(), notes));
                }
            }
            _ => {}
        }
    }
}

impl Run {
    /// Records the interactions behind a blame. This has to be called before the packages are sent
    /// back, while the graph is still the one that the gate merged.
    pub(super) fn track_interactions(&mut self, blamed: &[RejectedPackage]) {
        let interactions: Vec<Interaction> = blamed
            .iter()
            .filter_map(|blame| self.interaction(blame))
            .collect();
        self.lesson_tracker.interactions.extend(interactions);
    }

    /// Bisection blames the first package that turns a check red. If that package passed the check
    /// alone, the other side is among the packages that were merged before it.
    fn interaction(
        &self,
        RejectedPackage {
            package, failure, ..
        }: &RejectedPackage,
    ) -> Option<Interaction> {
        let check = failure.must_pass.as_ref()?;
        self.visible_pass(check, &self.base().tree)?;
        let alone = self.visible_pass(
            check,
            &self.package_state(package).change.as_ref()?.snapshot.tree,
        )?;
        let passed = self.passed();
        let ancestors = self.ancestors(package);
        let others = passed
            .iter()
            .take_while(|id| *id != package)
            .filter(|id| !ancestors.contains(id));
        let sides = [
            self.changed_by(package).cloned().collect(),
            others
                .flat_map(|other| self.changed_by(other))
                .cloned()
                .collect(),
        ];
        let blame_event = SourceEvent {
            session: self.session(Role::MergeGate),
            seq: self.next_seq(&Role::MergeGate),
        };
        Some(Interaction {
            sides,
            blame_event,
            evidence: alone.input_hash,
        })
    }

    /// Returns the lessons that the run proposes, given the files of its base and of its result.
    /// Only a verified run proposes anything, and a trial never does.
    pub fn lesson_proposals<F: CommitFiles>(
        &self,
        [base, result]: [&F; 2],
        secrets: &Secrets,
        at_ms: u64,
    ) -> Result<Vec<LessonProposal>, F::Error> {
        let Some(merged) = self
            .merged()
            .filter(|_| self.is_verified() && self.trial().is_none())
        else {
            return Ok(Vec::new());
        };
        let mut drafts = Vec::new();
        for interaction in &self.lesson_tracker.interactions {
            drafts.extend(self.interaction_lesson(interaction, base)?);
        }
        for package in &merged.packages {
            let checks = self.checks_passed_by(package, &merged.result.tree);
            let notes = self.notes_of(package);
            if drafts.len() < MAX_PER_RUN && !(checks.is_empty() && notes.is_empty()) {
                let paths = BTreeSet::from_iter(self.common_directory(package, base)?);
                drafts.extend(checks.into_iter().chain(notes).filter_map(|draft| {
                    let lesson = Lesson::new(draft.lesson.statement, paths.clone()).ok()?;
                    Some(DraftLesson { lesson, ..draft })
                }));
            }
        }

        let mut seen = HashSet::new();
        drafts.retain(|found| {
            found.lesson.is_safe_to_share(self.plan(), secrets) && seen.insert(found.lesson.id())
        });
        let mut proposals = Vec::new();
        for draft in drafts.into_iter().take(MAX_PER_RUN) {
            let occurrence = LessonOccurrence {
                run: self.id().clone(),
                at_ms,
                author: draft.author,
                events: draft.events,
                evidence: Vec::from_iter(draft.evidence),
                fingerprints: draft.lesson.fingerprints(result)?,
            };
            proposals.push(LessonProposal {
                lesson: draft.lesson,
                occurrence,
            });
        }
        Ok(proposals)
    }

    /// Words an interaction as a lesson. An agent can give a new file any name, so the lesson names
    /// only files of the base.
    fn interaction_lesson<F: CommitFiles>(
        &self,
        interaction: &Interaction,
        base: &F,
    ) -> Result<Option<DraftLesson>, F::Error> {
        let mut sides = [BTreeSet::new(), BTreeSet::new()];
        for (known, side) in sides.iter_mut().zip(&interaction.sides) {
            for path in side {
                if base.find(path)?.is_some() {
                    known.insert(path.clone());
                }
            }
        }
        sides.sort();
        let [one, other] = sides;
        if one.is_empty() {
            return Ok(None);
        }
        let paths = &one | &other;
        let lesson = Lesson::new(LessonStatement::Interaction(one, other), paths).ok();
        let events = self
            .lesson_tracker
            .checked
            .get(&interaction.evidence)
            .into_iter()
            .chain([&interaction.blame_event]);

        Ok(lesson.map(|lesson| DraftLesson {
            lesson,
            author: LessonAuthor::Runtime,
            events: events.cloned().collect(),
            evidence: Some(interaction.evidence),
        }))
    }

    fn checks_passed_by(&self, package: &PackageId, result: &TreeId) -> Vec<DraftLesson> {
        let draft = |id: &CheckId| {
            let state = self.visible_pass(id, result)?.input_hash;
            let command = self.plan().checks[id].run.trim().to_owned();
            Some(DraftLesson {
                lesson: Lesson::new(LessonStatement::Check(command), []).ok()?,
                author: if self.lesson_tracker.given_checks.contains(id) {
                    LessonAuthor::Runtime
                } else {
                    LessonAuthor::Agent
                },
                events: self
                    .lesson_tracker
                    .checked
                    .get(&state)
                    .into_iter()
                    .cloned()
                    .collect(),
                evidence: Some(state),
            })
        };
        self.plan().packages[package]
            .checks
            .iter()
            // A command that needs `$ROPEWALK_ITEM` is of no use in another run.
            .filter(|id| self.plan().checks[*id].item.is_none())
            .filter_map(draft)
            .collect()
    }

    /// Returns the notes of the attempt whose change was kept.
    fn notes_of(&self, package: &PackageId) -> Vec<DraftLesson> {
        let kept = self
            .package_state(package)
            .change
            .as_ref()
            .map(|change| &change.snapshot.commit);
        let Some((source, notes)) = kept.and_then(|commit| self.lesson_tracker.notes.get(commit))
        else {
            return Vec::new();
        };
        let draft = |lesson| DraftLesson {
            lesson,
            author: LessonAuthor::Agent,
            events: vec![source.clone()],
            evidence: None,
        };
        notes
            .iter()
            .filter_map(|note| Lesson::note(note, []).ok())
            .map(draft)
            .collect()
    }

    /// Returns the deepest directory of the base that contains all of a package's own change.
    /// `None` stands for the root.
    fn common_directory<F: CommitFiles>(
        &self,
        package: &PackageId,
        base: &F,
    ) -> Result<Option<RepoPath>, F::Error> {
        for directory in self
            .changed_by(package)
            .take(1)
            .flat_map(RepoPath::ancestors)
        {
            if self
                .changed_by(package)
                .all(|path| path.is_within(&directory))
                && base.find(&directory)? == Some(PathContent::Directory)
            {
                return Ok(Some(directory));
            }
        }
        Ok(None)
    }

    /// Returns the paths that a package changed, except shared files. A shared file, such as a
    /// changelog, says nothing about where a package works.
    fn changed_by(&self, package: &PackageId) -> impl Iterator<Item = &RepoPath> {
        let shares = &self.plan().packages[package].shares;
        let changed = self.package_state(package).changed_paths();
        changed
            .map(|changed| &changed.path)
            .filter(|path| !shares.contains(path))
    }

    /// Returns a check's evidence on a tree, if the check is green there and is not hidden.
    fn visible_pass(&self, check: &CheckId, tree: &TreeId) -> Option<&Evidence> {
        let evidence = self.evidence(check, tree, Sample::First)?;
        (evidence.status() == CheckStatus::Green && !self.plan().checks[check].hidden)
            .then_some(evidence)
    }
}
