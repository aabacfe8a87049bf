//! Recognizes the hooks of pre-commit.

use crate::files::Directory;
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

/// Returns the hooks at the repository's root as a project, or adds a note if they cannot be run.
///
/// The hooks are installed by the warmup and not by setup. They come from hosts such as GitHub,
/// which setup cannot reach when it runs again after an agent has changed a manifest.
pub(crate) fn detect(
    root: &Directory,
    machine: &dyn Machine,
    notes: &mut Vec<String>,
) -> Option<Project> {
    if !root.has(".pre-commit-config.yaml") {
        return None;
    }
    let programs = ["pre-commit", "prek"];
    let Some(program) = programs.into_iter().find(|name| machine.has_program(name)) else {
        let note = "The hooks in .pre-commit-config.yaml were not tried, because pre-commit is not \
                    on PATH.";
        notes.push(note.to_owned());
        return None;
    };
    let command = format!("{program} run --all-files --show-diff-on-failure");
    Some(Project {
        warmup: Some(format!("({program} install-hooks || true)")),
        checks: vec![CheckCandidate::new("hooks", root, &command)],
        ..Project::new(Tool::PreCommit, root)
    })
}
