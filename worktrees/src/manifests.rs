//! Finds the manifests, which are the tracked files that say what setup installs and runs. When a
//! worker edits one of them, setup runs with fewer permissions.

use ropewalk_git::EntryKind;
use ropewalk_types::paths::MANIFESTS_AND_LOCKFILES;
use ropewalk_types::{PathSet, shell};

use crate::config::WorktreeConfig;
use crate::error::Result;

const INTERPRETERS: [&str; 9] = [
    ".", "source", "sh", "bash", "node", "perl", "python", "python3", "ruby",
];

/// Returns the well-known manifests and lockfiles, the tracked scripts that the setup command runs,
/// and the plan's `inputs`. The set is empty if the plan has no setup.
pub fn find_manifests(config: &WorktreeConfig) -> Result<PathSet> {
    let WorktreeConfig {
        spec,
        repository,
        base,
        ..
    } = config;
    let Some(setup) = &spec.setup else {
        return Ok(PathSet::default());
    };
    let mut entries = MANIFESTS_AND_LOCKFILES.to_vec();
    let commands = shell::commands(setup);
    for word in commands.iter().filter_map(program_or_script) {
        if let (Ok(path), Ok(_)) = (word.parse(), PathSet::parse([word]))
            && repository.kind_at(base, &path)? == Some(EntryKind::File)
        {
            entries.push(word);
        }
    }
    let known =
        PathSet::parse(entries).expect("every entry is a constant or has been parsed above");
    Ok(known
        .patterns()
        .iter()
        .chain(spec.inputs.iter().flat_map(PathSet::patterns))
        .cloned()
        .collect())
}

/// Returns the first word of a command that is neither an interpreter nor an option.
fn program_or_script(command: &shell::Command) -> Option<&str> {
    let is_interpreter =
        |word: &str| INTERPRETERS.contains(&word.rsplit('/').next().unwrap_or(word));
    command
        .words
        .iter()
        .map(String::as_str)
        .find(|word| !is_interpreter(word) && !word.starts_with('-'))
}
