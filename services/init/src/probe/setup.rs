//! Finds a setup command that works for each project.

use std::collections::{HashMap, VecDeque};
use std::iter;

use bstr::ByteSlice;
use ropewalk_actors::{Abort, ScratchError, ScratchWorktrees};
use ropewalk_topology::{ImageReference, WorktreeSpec, text};
use ropewalk_worktrees::SetupCause;

use super::results::{CommandFailure, TriedSetup};
use crate::project::Project;
use crate::registries::Registries;

/// The middle of a longer output may have been cut out, with a step's heading in it.
const MAX_COMPLETE_OUTPUT_BYTES: usize = 256 << 10;

/// Tries the projects' setup steps, and repeats a step that works as seldom as it can.
///
/// All steps are tried as one command, which is usually the end of it. The result is cached for the
/// whole command, so after a failure the remaining steps have to run as a new one. The steps that
/// have already worked come last in it, so they are reached only once all the others work.
pub(super) struct SetupSearch<'a> {
    worktrees: &'a ScratchWorktrees<'a>,
    registries: &'a Registries,
    image: Option<&'a ImageReference>,
    choices: Vec<Choice>,
    /// For each command that has been tried, why it failed, or `None` if it worked.
    outcomes: HashMap<String, Option<GroupFailure>>,
}

/// What the search has found.
pub(super) struct FoundSetup {
    /// The `[worktree]` settings that set up all projects that can be set up.
    pub spec: WorktreeSpec,
    /// The step of each project that needs one.
    pub steps: Vec<TriedSetup>,
    /// Each project or its fallback, and whether its setup works.
    pub projects: Vec<(Project, bool)>,
}

/// The ways to set up one project.
struct Choice {
    /// The ways that have not failed, best first. The command is `None` if none is needed.
    remaining: VecDeque<(Project, Option<String>)>,
    /// Whether the first of `remaining` has been seen to work.
    has_worked: bool,
    /// The preferred way, if it has failed.
    first_failure: Option<TriedSetup>,
}

/// Why several steps failed when they ran as one command.
#[derive(Clone)]
struct GroupFailure {
    failure: CommandFailure,
    /// The position of the step that failed, if the output shows it.
    position: Option<usize>,
}

impl<'a> SetupSearch<'a> {
    pub fn new(
        worktrees: &'a ScratchWorktrees<'a>,
        registries: &'a Registries,
        image: Option<&'a ImageReference>,
        projects: &[Project],
    ) -> Self {
        Self {
            worktrees,
            registries,
            image,
            choices: projects.iter().map(Choice::new).collect(),
            outcomes: HashMap::new(),
        }
    }

    /// Gives a project other commands. What is known about the other projects is kept.
    pub fn replace(&mut self, index: usize, project: &Project) {
        self.choices[index] = Choice::new(project);
    }

    pub async fn run(&mut self) -> Result<FoundSetup, Abort> {
        loop {
            let mut group = Vec::from_iter(0..self.choices.len());
            group.retain(|index| self.choices[*index].step().is_some());
            group.sort_by_key(|index| self.choices[*index].has_worked);
            let Some(failed) = self.try_group(&group).await? else {
                self.mark_as_working(&group);
                return Ok(self.finish(&group));
            };
            let (position, failure) = match failed.position {
                Some(position) => (position, failed.failure),
                None => self.find_failing_step(&group, failed.failure).await?,
            };
            self.mark_as_working(&group[..position]);
            self.choices[group[position]].reject(failure);
        }
    }

    fn mark_as_working(&mut self, group: &[usize]) {
        for index in group {
            self.choices[*index].has_worked = true;
        }
    }

    /// Tries each step of a failed group alone, apart from those that have worked before. If all
    /// but the last one work, it is the last.
    async fn find_failing_step(
        &mut self,
        group: &[usize],
        group_failure: CommandFailure,
    ) -> Result<(usize, CommandFailure), Abort> {
        let is_new = |index: &usize| !self.choices[*index].has_worked;
        let last = group.iter().rposition(is_new).unwrap_or(group.len() - 1);
        for (position, index) in group[..last].iter().enumerate() {
            if let Some(failed) = self.try_group(&[*index]).await? {
                return Ok((position, failed.failure));
            }
        }
        Ok((last, group_failure))
    }

    /// Runs the steps of some choices as one command. Returns `None` if they work.
    async fn try_group(&mut self, group: &[usize]) -> Result<Option<GroupFailure>, Abort> {
        let spec = self.spec(group);
        let Some(command) = &spec.setup else {
            return Ok(None);
        };
        if let Some(outcome) = self.outcomes.get(command) {
            return Ok(outcome.clone());
        }
        let steps = self.steps(group);
        let projects = text::list(steps.iter().map(|step| &step.project), 12);
        (self.worktrees.on_step)(&format!("setup of {projects}"));
        let outcome = match self
            .worktrees
            .with_worktree(&spec, async |_, _| Ok(()))
            .await
        {
            Ok(()) => None,
            Err(ScratchError::Setup(failure)) => {
                let has_exited = !matches!(failure.cause, SetupCause::ChangedTrackedFiles(_));
                let last_step = last_started(&steps, &failure.output).filter(|_| has_exited);
                let (position, output) = last_step.unzip();
                let output = output.unwrap_or(&failure.output);
                let failure = CommandFailure::new(failure.cause.to_string(), output);
                Some(GroupFailure { failure, position })
            }
            Err(ScratchError::Aborted(abort)) => return Err(abort),
        };
        self.outcomes.insert(command.clone(), outcome.clone());
        Ok(outcome)
    }

    fn steps(&self, group: &[usize]) -> Vec<TriedSetup> {
        let choices = group.iter().map(|index| &self.choices[*index]);
        choices.filter_map(Choice::step).collect()
    }

    /// Only the group of all steps can be the last one, so no other group gets the warmups.
    fn spec(&self, group: &[usize]) -> WorktreeSpec {
        let warmups: Vec<&str> = self
            .choices
            .iter()
            .filter_map(|choice| choice.remaining.front()?.0.warmup.as_deref())
            .collect();
        let steps = self.choices.iter().filter_map(Choice::step);
        let has_warmup = !warmups.is_empty() && group.len() == steps.count();
        WorktreeSpec {
            setup: setup_command(self.registries, &self.steps(group)),
            warmup: has_warmup.then(|| warmups.join(" &&\n")),
            image: self.image.cloned(),
            ..WorktreeSpec::default()
        }
    }

    fn finish(&self, group: &[usize]) -> FoundSetup {
        let mut found = FoundSetup {
            spec: self.spec(group),
            steps: Vec::new(),
            projects: Vec::new(),
        };
        for choice in &self.choices {
            let working = choice.remaining.front().map(|(project, _)| project.clone());
            match (choice.step(), choice.first_failure.clone()) {
                (Some(step), _) => found.steps.push(step),
                (None, Some(failed)) => {
                    if working.is_none() {
                        found.projects.push((failed.project.clone(), false));
                    }
                    found.steps.push(failed);
                }
                (None, None) => {}
            }
            found
                .projects
                .extend(working.map(|project| (project, true)));
        }
        found
    }
}

impl FoundSetup {
    /// Returns the projects whose setup works.
    pub fn ready(&self) -> impl Iterator<Item = &Project> {
        let ready = self.projects.iter().filter(|(_, is_set_up)| *is_set_up);
        ready.map(|(project, _)| project)
    }
}

impl Choice {
    fn new(project: &Project) -> Self {
        let mut choice = Self {
            remaining: VecDeque::new(),
            has_worked: false,
            first_failure: None,
        };
        for project in iter::successors(Some(project), |project| project.fallback.as_deref()) {
            if project.setups.is_empty() {
                choice.remaining.push_back((project.clone(), None));
            }
            for command in &project.setups {
                let way = (project.clone(), Some(command.clone()));
                choice.remaining.push_back(way);
            }
        }
        choice.reject_if_program_is_missing();
        choice
    }

    /// Returns the step that is to be tried next, or `None` if there is no command to run.
    fn step(&self) -> Option<TriedSetup> {
        let (project, command) = self.remaining.front()?;
        Some(TriedSetup::new(project, command.as_ref()?))
    }

    fn reject(&mut self, failure: CommandFailure) {
        if self.first_failure.is_none() {
            let failure = Some(failure);
            self.first_failure = self.step().map(|step| TriedSetup { failure, ..step });
        }
        self.remaining.pop_front();
        self.has_worked = false;
        self.reject_if_program_is_missing();
    }

    fn reject_if_program_is_missing(&mut self) {
        if let Some(program) = self.step().and_then(|step| step.project.missing_program) {
            let reason = format!("needs {program}, which is not on PATH");
            self.reject(CommandFailure::new(reason, b""));
        }
    }
}

/// Combines steps into one command. Where there are several, each starts by printing a heading, so
/// that the output shows which of them failed.
pub(crate) fn setup_command(registries: &Registries, steps: &[TriedSetup]) -> Option<String> {
    let commands: Vec<String> = match steps {
        [step] => vec![step.run.clone()],
        _ => steps
            .iter()
            .map(|step| format!("echo '{}' &&\n{}", heading(step), step.run))
            .collect(),
    };
    registries.setup_command(&Vec::from_iter(commands.iter().map(String::as_str)))
}

fn heading(step: &TriedSetup) -> String {
    format!("Setup of {}:", step.project)
}

/// Returns the position of the last step whose heading is in `output`, and the output after it.
fn last_started<'a>(steps: &[TriedSetup], output: &'a [u8]) -> Option<(usize, &'a [u8])> {
    if output.len() > MAX_COMPLETE_OUTPUT_BYTES {
        return None;
    }
    steps.iter().enumerate().rev().find_map(|(position, step)| {
        let (_, rest) = output.split_once_str(&heading(step))?;
        Some((position, rest))
    })
}
