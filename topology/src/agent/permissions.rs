//! What the built-in agent may do, and which checks it still has to pass.

use std::fmt;

use super::{Action, AgentMode, ToolError, ToolErrorCode};
use crate::{Allowlist, CheckId, PackageId, Plan, RepoPath, Violation, WriteDenial, text};

const MAX_REPORTED_PATH_BYTES: usize = 200;

/// Why a valid action is not permitted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ActionDenied {
    /// The error that the model is given.
    pub error: ToolError,
    /// The forbidden path, if the action would have written one.
    pub violation: Option<Violation>,
}

/// Parses a path that the model typed, without resolving symlinks. The root is the empty path.
pub fn locate(typed: &str) -> Option<RepoPath> {
    match typed.trim() {
        "" | "." | "./" => Some(RepoPath::from_bytes("")),
        typed => typed.parse().ok(),
    }
}

/// The parts of a run that decide what its agents may do. `Run` implements this trait.
pub trait RunPermissions {
    /// Returns the run's plan.
    fn plan(&self) -> &Plan;

    /// Returns a package's allowlist, including the paths that the user has approved.
    fn allowlist(&self, package: &PackageId) -> Allowlist<'_>;
}

/// Decides whether a session may take an action. `package` is `None` if the session only reads.
/// `resolved` is the action's path after following symlinks, or `None` if the path leads outside
/// the tracked files.
pub fn authorize(
    run: &impl RunPermissions,
    package: Option<&PackageId>,
    action: &Action,
    resolved: Option<&RepoPath>,
) -> Result<(), ActionDenied> {
    let mode = AgentMode::of(package);
    if !mode.tools().contains(&action.tool()) {
        let message = format!("this session only reads. Use one of {}.", mode.tool_names());
        return Err(ActionDenied::new(ToolErrorCode::ReadOnly, message, None));
    }
    let violation_of = |path: &RepoPath| {
        let denial = run.allowlist(package?).denial(path)?;
        Some(Violation {
            path: path.clone(),
            denial,
        })
    };
    match (action, action.path(), resolved) {
        (_, Some(typed), None) => Err(outside_repository(typed, action.writes())),
        (_, _, Some(path)) if action.writes() => authorize_write(path, violation_of),
        (Action::RunCheck { id }, ..) => authorize_check(run.plan(), id),
        (Action::Ask { writes, .. }, ..) => authorize_request(writes, violation_of),
        _ => Ok(()),
    }
}

impl ActionDenied {
    fn new(code: ToolErrorCode, message: String, violation: Option<Violation>) -> Self {
        Self {
            error: code.with_message(message),
            violation,
        }
    }
}

fn authorize_write(
    path: &RepoPath,
    violation_of: impl Fn(&RepoPath) -> Option<Violation>,
) -> Result<(), ActionDenied> {
    if path.as_bytes().is_empty() {
        let message = "that is the repository's root. Name a file.".to_owned();
        return Err(ActionDenied::new(ToolErrorCode::NotAllowed, message, None));
    }
    let Some(violation) = violation_of(path) else {
        return Ok(());
    };
    let advice = if violation.denial.can_be_approved() {
        ", or ask for leave to write it"
    } else {
        ""
    };
    let message = format!("{violation}. Nothing was changed. Leave it as it is{advice}.");
    Err(ActionDenied::new(
        ToolErrorCode::NotAllowed,
        message,
        Some(violation),
    ))
}

/// A hidden check gets the same answer as an undefined one, so the model cannot discover its name.
fn authorize_check(plan: &Plan, id: &str) -> Result<(), ActionDenied> {
    if plan.checks.get(id).is_some_and(|check| !check.hidden) {
        return Ok(());
    }
    let visible = plan.checks.iter().filter(|(_, check)| !check.hidden);
    let names = text::list(visible.map(|(id, _)| id), 50);
    let advice = if names.is_empty() {
        "There is none to run.".to_owned()
    } else {
        format!("Use one of {names}.")
    };
    let message = format!("that is not the name of a check. {advice}");
    Err(ActionDenied::new(
        ToolErrorCode::UnknownCheck,
        message,
        None,
    ))
}

/// An agent may ask only for paths that the user would be able to approve.
fn authorize_request(
    writes: &[String],
    violation_of: impl Fn(&RepoPath) -> Option<Violation>,
) -> Result<(), ActionDenied> {
    for typed in writes {
        let path = typed
            .parse()
            .map_err(|_| outside_repository(typed, false))?;
        if let Some(violation) = violation_of(&path)
            && !violation.denial.can_be_approved()
        {
            let message = format!("{violation}, and the user cannot lift that. Work without it.");
            return Err(ActionDenied::new(ToolErrorCode::NotAllowed, message, None));
        }
    }
    Ok(())
}

fn outside_repository(typed: &str, is_write: bool) -> ActionDenied {
    // A model may send a file's content where the path belongs. That is not an attempted write.
    let is_path = typed.len() <= MAX_REPORTED_PATH_BYTES && !typed.contains(char::is_control);
    let typed = text::first_line(typed, MAX_REPORTED_PATH_BYTES);
    let message = format!(
        "{typed} is not among the repository's files, and nothing else can be reached. Give a \
         path from the repository's root, with no \"..\"."
    );
    let violation = (is_write && is_path).then(|| Violation {
        path: RepoPath::from_bytes(typed),
        denial: WriteDenial::Outside,
    });
    ActionDenied::new(ToolErrorCode::OutsideRepository, message, violation)
}

/// The checks that keep a session from calling `finish`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChecksBlockingFinish {
    /// The checks that fail on the current files.
    pub(crate) red: Vec<CheckId>,
    /// The checks that have not run on the current files.
    pub(crate) stale: Vec<CheckId>,
}

impl ChecksBlockingFinish {
    /// Returns whether the session may finish.
    pub fn is_empty(&self) -> bool {
        self.red.is_empty() && self.stale.is_empty()
    }
}

impl fmt::Display for ChecksBlockingFinish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let red = text::list(&self.red, 20);
        let stale = text::list(&self.stale, 20);
        let failing = "Failing, so mend the cause";
        let unknown = "Not yet run on these files, so use run_check";
        match (red.is_empty(), stale.is_empty()) {
            (true, true) => f.write_str("No check stands in the way of finish."),
            (false, true) => write!(f, "{failing}: {red}."),
            (true, false) => write!(f, "{unknown}: {stale}."),
            (false, false) => write!(f, "{failing}: {red}. {unknown}: {stale}."),
        }
    }
}
