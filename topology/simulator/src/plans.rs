//! Helpers that write plans and validate them.

use ropewalk_topology::{
    BaseCommit, ContentFilter, LayeredPlan, PathSet, Plan, RepoPath, SettingsError, SettingsFile,
    SettingsLayer, SettingsOrigin,
};

const FILES: [&str; 2] = ["ropewalk.toml", "tests/old.py"];

/// A base commit that tracks `ropewalk.toml` and one test.
struct Base;

impl BaseCommit for Base {
    type Error = SettingsError;

    fn has_any(&self, paths: &PathSet) -> Result<bool, SettingsError> {
        Ok(FILES.iter().any(|file| paths.contains(&path(file))))
    }

    /// Each file's content is its own path.
    fn files(
        &self,
        paths: &PathSet,
        filter: Option<ContentFilter>,
    ) -> Result<Vec<RepoPath>, SettingsError> {
        let is_wanted = |file: &RepoPath| {
            paths.contains(file) && filter.is_none_or(|filter| filter(file.as_bytes()))
        };
        Ok(FILES.into_iter().map(path).filter(is_wanted).collect())
    }

    fn tracks(&self, file: &SettingsFile) -> Result<bool, SettingsError> {
        Ok(&*file.name == "ropewalk.toml")
    }
}

/// Makes a path without validating it.
pub fn path(text: &str) -> RepoPath {
    RepoPath::from_bytes(text)
}

/// Validates a plan on top of a project's settings, if there are any.
pub fn validate_files(
    project: Option<SettingsFile>,
    plan: SettingsFile,
) -> Result<Plan, SettingsError> {
    LayeredPlan::stacked(
        project.map(SettingsLayer::parse).transpose()?.as_slice(),
        &SettingsLayer::parse(plan)?,
        &[],
    )?
    .validate(&Base)
}

/// Makes a settings file, and panics if the text is too large.
pub fn source(name: &str, text: &str, origin: SettingsOrigin) -> SettingsFile {
    SettingsFile::new(name, text.as_bytes(), origin).unwrap()
}

/// Validates a user's plan, after adding a first line with the goal.
pub fn try_validate(rest: &str) -> Result<Plan, SettingsError> {
    validate_files(
        None,
        source(
            "plan.toml",
            &format!("goal = 'A goal'\n{rest}"),
            SettingsOrigin::User,
        ),
    )
}

/// The same as [`try_validate`], but panics if the plan is refused.
pub fn validate(rest: &str) -> Plan {
    try_validate(rest).unwrap_or_else(|refusal| panic!("{refusal}"))
}

/// Returns the TOML of a package that may write the file named after it. `more` holds further keys.
pub fn package(id: &str, script: &str, more: &str) -> String {
    package_writing(id, &[id], script, more)
}

/// Returns the TOML of a package that may write the given paths.
pub fn package_writing(id: &str, writes: &[&str], script: &str, more: &str) -> String {
    format!("[[packages]]\nid = '{id}'\nwrites = {writes:?}\ncommand = '{script}'\n{more}\n")
}

/// Returns the TOML of a check. [`crate::fake_environment`] explains the syntax of `red_if`.
pub fn check(id: &str, red_if: &str) -> String {
    format!("[checks.{id}]\nrun = '{red_if}'\n")
}

/// Returns the top-level keys of a judge that rejects any tree with the word `rough`, and says
/// `objection` about it.
pub fn judge(objection: &str) -> String {
    scripted_judge(&format!(
        "rough => {objection}\nrough => VERDICT: reject\n!rough => VERDICT: accept"
    ))
}

/// Returns the top-level keys of a judge. [`crate::fake_environment`] explains `script`.
pub fn scripted_judge(script: &str) -> String {
    format!("judge = 'j'\nagents.j.command = '''\n{script}\n'''\n")
}

/// Returns the TOML of a criterion.
pub fn criterion(id: &str, checks: &[&str]) -> String {
    format!("[[criteria]]\nid = '{id}'\ntext = 'It is {id}'\nchecks = {checks:?}\n")
}

/// Returns the TOML of the `fail-to-pass` check `new`, whose test the package `tests` writes.
pub fn new_test(red_if: &str) -> String {
    check("new", red_if) + "expect = 'fail-to-pass'\nwritten_by = 'tests'\n"
}
