//! A risk class, which says how large a change may be and what it may touch without an approval.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Check, Expect, Plan};
use crate::{ChangeSize, CheckId, PathChange, text};

const MAX_LISTED_PATHS: usize = 20;

/// The bounds on the whole difference between a run's base and its result.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RiskClass {
    /// The name that the policy gives the class.
    pub name: String,
    /// The most paths that may change, or `None` for any number. A rename changes two.
    pub max_paths: Option<usize>,
    /// The most lines that may be added and removed in all, or `None` for any number.
    pub max_lines: Option<usize>,
    /// Whether something that is not a text file may change.
    pub allows_binary_files: bool,
    /// Whether manifests, lockfiles and copies of dependencies may change.
    pub allows_dependency_changes: bool,
    /// The command of each check that the plan has to have.
    pub checks: BTreeMap<CheckId, String>,
}

impl RiskClass {
    /// Describes each bound that a change exceeds. The list is empty if the change is in the class.
    pub fn exceeded_bounds(&self, changes: &[PathChange], size: &ChangeSize) -> Vec<String> {
        let name = &self.name;
        let mut exceeded = Vec::new();
        for (noun, count, limit) in [
            ("path", changes.len(), self.max_paths),
            ("line", size.lines, self.max_lines),
        ] {
            if let Some(limit) = limit.filter(|limit| count > *limit) {
                exceeded.push(format!(
                    "the result changes {}, and the risk class {name} allows {limit}",
                    text::count(count, noun)
                ));
            }
        }
        let not_text = text::list(&size.not_text, MAX_LISTED_PATHS);
        if !self.allows_binary_files && !not_text.is_empty() {
            exceeded.push(format!(
                "the risk class {name} allows only text files, and the result changes {not_text}"
            ));
        }
        let paths = changes.iter().map(|change| &change.path);
        let dependency_files = paths.filter(|path| path.is_dependency_file());
        let dependency_files = text::list(dependency_files, MAX_LISTED_PATHS);
        if !self.allows_dependency_changes && !dependency_files.is_empty() {
            exceeded.push(format!(
                "the risk class {name} allows no change of dependencies, and the result changes \
                 {dependency_files}"
            ));
        }
        exceeded
    }

    /// Returns whether every change that is within the bounds of this class is within those of
    /// `other` too. The checks are not compared.
    pub fn is_as_strict_as(&self, other: &Self) -> bool {
        let bound = |limit: Option<usize>| limit.unwrap_or(usize::MAX);
        bound(self.max_paths) <= bound(other.max_paths)
            && bound(self.max_lines) <= bound(other.max_lines)
            && (other.allows_binary_files || !self.allows_binary_files)
            && (other.allows_dependency_changes || !self.allows_dependency_changes)
    }

    /// Returns a check of the class that the plan lacks, or defines in a weaker way. A plan may give
    /// such a check a report or services, but the command itself has to pass on every result.
    pub fn check_missing_from(&self, plan: &Plan) -> Option<&CheckId> {
        let is_kept = |id: &CheckId, command: &String| {
            plan.checks.get(id).is_some_and(|check| {
                check.run == *command && check.expect != Expect::NoWorse && check.owner.is_none()
            })
        };
        let mut checks = self.checks.iter();
        checks.find_map(|(id, command)| (!is_kept(id, command)).then_some(id))
    }
}

impl Plan {
    /// Replaces the plan's risk class, and adds those of the class's checks that the plan lacks. A
    /// check that the earlier class required gets the new command.
    pub fn set_risk_class(&mut self, class: Option<RiskClass>) {
        let earlier = self.risk_class.take().unwrap_or_default();
        for (id, command) in class.iter().flat_map(|class| &class.checks) {
            let is_outdated =
                |check: &Check| check.run != *command && earlier.checks.contains_key(id);
            if self.checks.get(id).is_none_or(is_outdated) {
                let check = Check {
                    run: command.clone(),
                    ..Check::default()
                };
                self.checks.insert(id.clone(), check);
            }
        }
        self.risk_class = class;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ChangeKind;

    /// Returns every class that has one of a few values for each bound.
    fn classes() -> Vec<RiskClass> {
        let limits = [Some(0), Some(1), Some(2), None];
        let class = |bits: usize| RiskClass {
            max_paths: limits[bits & 3],
            max_lines: limits[bits >> 2 & 3],
            allows_binary_files: bits & 16 != 0,
            allows_dependency_changes: bits & 32 != 0,
            ..RiskClass::default()
        };
        (0..64).map(class).collect()
    }

    #[test]
    fn a_class_is_as_strict_as_another_exactly_if_it_allows_nothing_more() {
        let change = |path: &str| PathChange {
            path: path.parse().unwrap(),
            kind: ChangeKind::Added,
        };
        let allowed = |class: &RiskClass| -> Vec<bool> {
            let is_allowed = |bits: usize| {
                let path = if bits & 16 == 0 { "a" } else { "web/yarn.lock" };
                let size = ChangeSize {
                    lines: bits >> 2 & 3,
                    not_text: Vec::from_iter((bits & 32 != 0).then(|| change("a").path)),
                };
                let changes = vec![change(path); bits & 3];
                class.exceeded_bounds(&changes, &size).is_empty()
            };
            (0..64).map(is_allowed).collect()
        };
        // A class that allows no path allows no dependency file either, whatever its setting says.
        let classes = classes();
        let classes = classes.iter().filter(|class| class.max_paths != Some(0));
        let classes: Vec<_> = classes.map(|class| (class, allowed(class))).collect();
        for (one, by_one) in &classes {
            for (other, by_other) in &classes {
                let allows_nothing_more = by_one.iter().zip(by_other).all(|(a, b)| !a || *b);
                assert_eq!(one.is_as_strict_as(other), allows_nothing_more);
            }
        }
    }
}
