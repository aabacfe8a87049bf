//! Recognizes Makefiles that have a test target or a build target.

use crate::files::Directory;
use crate::project::{CheckCandidate, Project, Tool};

/// The names of a Makefile, in the order in which make looks for them.
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

/// Without a test target, the build target becomes the check, but only if `is_only_tool` says that
/// no other tool has a project in the directory. The same goes for the targets `lint` and `format`.
pub(super) fn detect(directory: &Directory, is_only_tool: bool) -> Option<Project> {
    let makefile = MAKEFILES.iter().find_map(|name| directory.text(name))?;
    if directory.ancestor_has_any(&MAKEFILES) {
        return None;
    }
    let (id, target) = match first_defined(makefile, &["test", "tests", "check"]) {
        Some(target) => ("test", target),
        None if is_only_tool => ("build", first_defined(makefile, &["all", "build"])?),
        None => return None,
    };
    let check = CheckCandidate {
        runs_tests: id == "test",
        ..CheckCandidate::new(id, directory, &format!("make {target}"))
    };
    let mut checks = vec![check];
    let mut formatters = Vec::new();
    if is_only_tool {
        if let Some(target) = first_defined(makefile, &["lint"]) {
            let command = format!("make {target}");
            checks.push(CheckCandidate::new("lint", directory, &command));
        }
        if let Some(target) = first_defined(makefile, &["format", "fmt"]) {
            formatters.push(directory.subshell_command(&format!("make {target}")));
        }
    }
    Some(Project {
        checks,
        formatters,
        ..Project::new(Tool::Make, directory)
    })
}

/// Returns the first of `targets` that the Makefile has a rule for.
fn first_defined<'a>(makefile: &str, targets: &[&'a str]) -> Option<&'a str> {
    let is_defined = |target: &&str| makefile.lines().any(|line| is_rule_for(line, target));
    targets.iter().copied().find(is_defined)
}

fn is_rule_for(line: &str, target: &str) -> bool {
    let Some((targets, rest)) = line.split_once(':') else {
        return false;
    };
    let is_recipe = line.starts_with('\t');
    let is_comment = targets.contains('#');
    let is_assignment = targets.contains('=') || rest.trim_start_matches(':').starts_with('=');
    if is_recipe || is_comment || is_assignment {
        return false;
    }
    targets.split_whitespace().any(|name| name == target)
}
