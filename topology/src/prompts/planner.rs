//! The planner's prompt, and the map of the repository in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{compose, criteria_section};
use crate::lessons::{self, InjectedLesson};
use crate::{JudgeSetting, Plan, RepoPath, text};

const MAX_MAP_LINES: usize = 400;
const MAX_PAIRS: usize = 30;
/// A commit that touches more files is a sweeping change, which says nothing about coupling.
const MAX_COMMIT_FILES: usize = 20;

const RULES: &str = "\
- Keep a small or tightly coupled task as one package. Split only where the parts can be written \
without seeing each other, and keep files that change together in one package.
- Packages run side by side unless one `needs` another or their `writes` overlap, so keep \
`writes` narrow. A worker that changes any other path fails. Name test-runner settings such as \
package.json literally if they must change.
- Workers cannot talk to each other. Put every name and signature that they share in `contract`.
- Give a change of behaviour a `fail-to-pass` check. Its test is a package of its own, named in \
`written_by`, and the package that makes the change lists the check. The test must fail without \
the change.
- If many files need the same change, and each can be changed alone, write one package with \
`each`, as in the last example. It becomes one package for each matching file, or for each folder \
if the pattern ends in /. Make `containing` match only files that still need the change.
- Turn the goal into a few `criteria`: statements about the finished change that a reader can \
confirm. The run succeeds only if each has evidence, so add none that the goal does not ask for, \
and list in `checks` only checks that would fail if the statement were false. The criteria above, \
if there are any, stay as they are.
- The project's checks always run. You can add checks, and can grant nothing: there is no \
network in a check.";

const WITH_JUDGE: &str = "- A judge who reads the result decides each criterion that has no check.";
const WITHOUT_JUDGE: &str = "- There is no judge, so every criterion needs a check.";

const ANSWER: &str = r#"Answer with one TOML block, using only these keys:
```toml
contract = "What must hold when the work is done"

[checks.new-behaviour]
run = "a shell command that runs the new test"
expect = "fail-to-pass"
written_by = "tests"

[[criteria]]
id = "short-name"
text = "One thing that is true when the work is done"
checks = ["new-behaviour"]

[[packages]]
id = "source"
task = "What this worker does, in full"
writes = ["src/file", "folder/**/*.ext"]
shares = []   # files that other packages edit too, such as a changelog
needs = []
checks = ["new-behaviour"]

[[packages]]
id = "tests"
task = "Write the test"
writes = ["tests/new_file"]

[[packages]]   # only for the same change in many files
id = "port"
each = ["folder/**/*.ext"]   # `writes` is the matching file, unless you set it
containing = 'a regular expression'
task = "What to do to {path}, in full"
message = "The commit subject for {path}"
check = 'a shell command that checks the file "$ROPEWALK_ITEM"'
optional = false   # true lets the run go on without the files that fail
```"#;

/// What the planner is told about the repository.
#[derive(Debug, Default)]
pub struct RepositoryMap {
    /// Every tracked file of the base.
    pub files: Vec<RepoPath>,
    /// The paths that each recent commit changed.
    pub commits: Vec<Vec<RepoPath>>,
}

impl RepositoryMap {
    /// Lists every file, or as many levels of directories as fit.
    fn layout(&self) -> String {
        let at_depth = |depth: usize| {
            let mut entries: BTreeMap<String, usize> = BTreeMap::new();
            for file in &self.files {
                let path = file.to_text();
                let end = path
                    .match_indices('/')
                    .nth(depth)
                    .map_or(path.len(), |(slash, _)| slash + 1);
                *entries.entry(path[..end].to_owned()).or_default() += 1;
            }
            entries
        };
        let deepest = (1..12)
            .map(at_depth)
            .take_while(|entries| entries.len() <= MAX_MAP_LINES)
            .last();
        let line = |(entry, files): (String, usize)| {
            if entry.ends_with('/') {
                format!("{entry} ({})\n", text::count(files, "file"))
            } else {
                entry + "\n"
            }
        };
        deepest
            .unwrap_or_else(|| at_depth(0))
            .into_iter()
            .take(MAX_MAP_LINES)
            .map(line)
            .collect()
    }

    /// Lists the pairs of files that most often changed in the same commit.
    fn coupling(&self) -> String {
        let mut pairs: BTreeMap<(&RepoPath, &RepoPath), usize> = BTreeMap::new();
        for paths in self
            .commits
            .iter()
            .filter(|paths| paths.len() <= MAX_COMMIT_FILES)
        {
            for pair in paths
                .iter()
                .flat_map(|a| paths.iter().filter(move |b| a < *b).map(move |b| (a, b)))
            {
                *pairs.entry(pair).or_default() += 1;
            }
        }
        let mut pairs: Vec<_> = pairs
            .into_iter()
            .filter(|(_, commits)| *commits > 1)
            .collect();
        pairs.sort_by_key(|(_, commits)| Reverse(*commits));
        pairs
            .iter()
            .take(MAX_PAIRS)
            .map(|((a, b), commits)| format!("{a} and {b}: {commits} commits\n"))
            .collect()
    }
}

impl Plan {
    /// Builds the prompt that asks a planner to draft this plan's packages.
    pub fn planner_prompt(&self, map: &RepositoryMap, lessons: &[InjectedLesson]) -> String {
        let checks = self.checks.iter().filter(|(_, check)| !check.hidden);
        let checks: String = checks
            .map(|(id, check)| format!("{id}: {}\n", check.run))
            .collect();
        let coupling = Some(map.coupling()).filter(|pairs| !pairs.is_empty());
        let coupling = coupling
            .map(|pairs| text::fenced("Files that changed together in recent commits", &pairs));
        let judge_rule = match self.judge {
            JudgeSetting::Off => WITHOUT_JUDGE,
            JudgeSetting::Unset | JudgeSetting::Agent(_) => WITH_JUDGE,
        };
        compose(
            "You are the planner of a change. Divide it into packages for workers, who will each \
             get a copy of this repository. You can read the repository, and can change nothing.",
            &self.prompts.planner,
            &[
                ("Goal", self.goal.clone()),
                ("The project's contract", self.contract.clone()),
                criteria_section(self),
                ("The project's checks", checks),
                ("Paths that may not change", self.protection().to_string()),
                (
                    "The repository",
                    text::fenced("Its files", &map.layout()) + &coupling.unwrap_or_default(),
                ),
                ("Lessons", lessons::quoted(lessons)),
                ("Rules", format!("{RULES}\n{judge_rule}")),
                ("Your answer", ANSWER.to_owned()),
            ],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_map_of_a_large_repository_stays_short_and_names_coupled_files() {
        let path = |text: &str| RepoPath::from_bytes(text);
        let files = (0..5000)
            .map(|n| path(&format!("src/m{}/f{n}.rs", n % 50)))
            .collect();
        let commits = vec![
            vec![path("a"), path("b")],
            vec![path("b"), path("a"), path("c")],
        ];
        let map = RepositoryMap { files, commits };
        assert_eq!(map.layout().lines().count(), 50);
        assert!(map.layout().starts_with("src/m0/ (100 files)"));
        assert_eq!(map.coupling(), "a and b: 2 commits\n");
    }
}
