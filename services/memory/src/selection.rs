//! Chooses the lessons that go into the prompt of one agent session.

use std::cmp::Reverse;
use std::sync::Arc;

use ropewalk_topology::lessons::{CommitFiles, InjectedLesson, Lesson, LessonId, LessonStatement};
use ropewalk_topology::{Agent, AgentKind, PathSet, Plan, Role, Run, Secrets};

use crate::record::LessonRecord;

/// The most space that lessons may take in one prompt.
const MAX_TOTAL_BYTES: usize = 4000;
/// The space that a lesson's line takes in the prompt, apart from the lesson's own text.
const LINE_OVERHEAD_BYTES: usize = 45;

/// Decides which lessons one agent session gets.
#[derive(Debug)]
pub struct LessonSelector {
    plan: Arc<Plan>,
    /// If the run has a release bundle, only the bundle's lessons may be chosen.
    bundle_lessons: Option<Vec<LessonId>>,
    /// The paths that the worker may write. It is `None` for a planner, to which every lesson is
    /// relevant.
    writable: Option<PathSet>,
    max_bytes: usize,
}

impl LessonSelector {
    /// Creates the selector for the session of `role`. It copies what it needs from `run`, so that
    /// it can be moved to a blocking thread.
    pub fn new(run: &Run, role: &Role) -> Self {
        let plan = run.plan();
        let agents: Vec<Agent> = match role.package() {
            Some(package) => plan.agents_of(&plan.packages[package]).collect(),
            None => Vec::from_iter(plan.planner().map(|name| plan.agents[name].clone())),
        };
        // The prompt is never compacted, so a model with a small context gets fewer lessons. All
        // agents of a list get the same lessons.
        let limits = agents.iter().filter_map(|agent| match agent.driver {
            AgentKind::BuiltIn(settings) => Some(settings.result_bytes() / 2),
            _ => None,
        });
        let max_bytes = limits.fold(MAX_TOTAL_BYTES, usize::min);
        Self {
            plan: plan.clone(),
            bundle_lessons: run.memory().map(<[_]>::to_vec),
            writable: role
                .package()
                .map(|package| run.allowlist(package).writable()),
            max_bytes,
        }
    }

    /// Chooses as many of the relevant lessons as fit, leaving out those that are stale in `base`.
    ///
    /// Lessons that a person approved come first, and then those about the deepest paths. The
    /// caller must have left expired approvals out of `records`.
    pub fn choose<F: CommitFiles>(
        &self,
        records: &[LessonRecord],
        base: &F,
        secrets: &Secrets,
    ) -> Result<Vec<InjectedLesson>, F::Error> {
        let mut candidates: Vec<_> = records
            .iter()
            .filter(|record| self.is_eligible(&record.lesson, secrets))
            .filter_map(|record| Some((&record.lesson, record.approval()?)))
            .collect();
        candidates.sort_by_cached_key(|(lesson, approval)| {
            (
                approval.approved_by,
                Reverse(deepest_path(lesson)),
                lesson.id(),
            )
        });

        let mut chosen = Vec::new();
        let mut remaining_bytes = self.max_bytes;
        for (lesson, approval) in candidates {
            let text = lesson.to_string();
            let size = text.len() + LINE_OVERHEAD_BYTES;
            if size <= remaining_bytes && lesson.fingerprints(base)? == approval.fingerprints {
                remaining_bytes -= size;
                chosen.push(InjectedLesson {
                    id: lesson.id(),
                    approved_by: approval.approved_by,
                    text,
                });
            }
        }
        Ok(chosen)
    }

    fn is_eligible(&self, lesson: &Lesson, secrets: &Secrets) -> bool {
        let bundle_allows = match &self.bundle_lessons {
            Some(ids) => ids.contains(&lesson.id()),
            None => true,
        };
        bundle_allows
            && self.is_relevant(lesson)
            && !self.is_already_in_prompt(lesson)
            && lesson.is_safe_to_share(&self.plan, secrets)
    }

    /// Whether the lesson is about the whole repository, or about a path that the worker may write.
    fn is_relevant(&self, lesson: &Lesson) -> bool {
        let Some(writable) = &self.writable else {
            return true;
        };
        lesson.paths.is_empty()
            || lesson
                .paths
                .iter()
                .any(|path| writable.contains(path) || writable.may_match_under(path))
    }

    /// Whether the lesson only names one of the plan's checks, which the prompt lists anyway.
    fn is_already_in_prompt(&self, lesson: &Lesson) -> bool {
        let LessonStatement::Check(command) = &lesson.statement else {
            return false;
        };
        let mut checks = self.plan.checks.values();
        checks.any(|check| check.run.trim() == command)
    }
}

/// Returns the number of components in the lesson's longest path, or 0 if it has no path.
fn deepest_path(lesson: &Lesson) -> usize {
    let depths = lesson
        .paths
        .iter()
        .map(|path| path.to_text().split('/').count());
    depths.max().unwrap_or(0)
}
