//! Finds the code whose tests `init` could not get to run. The settings file keeps a change to that
//! code from being verified by the other checks alone.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use crate::files::are_nested;
use crate::probe::{ProbeResults, TriedService};
use crate::project::Suite;
use crate::scan::ProjectScan;

/// The test suites that do not run, and the files that are left without tests.
#[derive(Debug, Clone, Default, Serialize)]
pub struct UntestedCode {
    /// The names of the suites that do not run, and that no other suite stands in for.
    pub suites: Vec<String>,
    /// The patterns of their source files. The list is empty if no suite at all runs.
    pub forbid: Vec<String>,
}

impl UntestedCode {
    /// Compares the suites that the scan has seen with those that ran.
    pub fn find(scan: &ProjectScan, results: &ProbeResults) -> Self {
        let services = TriedService::working(&results.services);
        let mut running = Vec::new();
        let mut off = scan.untried_suites.clone();
        let checks = results.checks.iter();
        for check in checks.filter(|check| check.runs_tests && !check.has_working_part) {
            let suite = Suite {
                name: format!("check {}", check.id),
                directory: check.directory.clone(),
                extensions: check.extensions,
            };
            // The failing tests may be exactly those that need the missing service.
            let missing = scan.ci.missing_services(&check.directory, &services);
            let is_incomplete = !check.failing_tests.is_empty() && !missing.is_empty();
            if check.passes_most_tests() && !is_incomplete {
                running.push(suite);
            } else {
                off.push(suite);
            }
        }
        for command in &scan.ci.commands {
            let mut known = running.iter().chain(&off);
            if !known.any(|suite| are_nested(&suite.directory, &command.directory)) {
                off.push(Suite {
                    name: command.file.clone(),
                    directory: command.directory.clone(),
                    extensions: None,
                });
            }
        }
        Self::of_suites(&running, &off)
    }

    /// Whether no suite runs although there is one, so that no change at all may be verified.
    pub fn is_everything(&self) -> bool {
        !self.suites.is_empty() && self.forbid.is_empty()
    }

    fn of_suites(running: &[Suite], off: &[Suite]) -> Self {
        let mut untested = Self::default();
        for suite in off.iter().filter(|suite| !suite.is_covered(running, off)) {
            untested.suites.push(suite.name.clone());
            let pattern = suite.source_pattern(running);
            if !running.is_empty() && !untested.forbid.contains(&pattern) {
                untested.forbid.push(pattern);
            }
        }
        untested
    }
}

impl Suite {
    /// Whether one of the `running` suites tests the same code.
    fn is_covered(&self, running: &[Suite], off: &[Suite]) -> bool {
        if self.extensions.is_none() {
            return running.iter().any(|other| other.is_in(&self.directory));
        }
        let is_beside = |other: &&Suite| other.directory == self.directory;
        let beside = running.iter().chain(off).filter(is_beside);
        let languages = BTreeSet::from_iter(beside.filter_map(|other| other.extensions));
        // Where a directory has two languages, `make test` may run the tests of only one of them.
        running.iter().filter(is_beside).any(|other| {
            other.extensions == self.extensions
                || (other.extensions.is_none() && languages.len() == 1)
        })
    }

    /// Returns a pattern for the suite's whole directory, or only for its own language if another
    /// suite runs there. It matches files and not the directory itself, because a forbidden
    /// directory is read-only, and a linter could then not write its cache.
    fn source_pattern(&self, running: &[Suite]) -> String {
        let is_shared = running.iter().any(|other| other.is_in(&self.directory));
        let files = match self.extensions.filter(|_| is_shared) {
            Some(several) if several.contains(',') => format!("**/*.{{{several}}}"),
            Some(one) => format!("**/*.{one}"),
            None => "**/*.*".to_owned(),
        };
        if self.directory.is_empty() {
            files
        } else {
            format!("{}/{files}", self.directory)
        }
    }

    fn is_in(&self, directory: &str) -> bool {
        Path::new(&self.directory).starts_with(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Suites<'a> = &'a [(&'a str, Option<&'static str>)];

    const PYTHON: Option<&str> = Some("py");
    const SCRIPT: Option<&str> = Some("js,ts");

    fn untested(running: Suites, off: Suites) -> UntestedCode {
        let suites = |suites: Suites| {
            Vec::from_iter(suites.iter().map(|(directory, extensions)| Suite {
                name: String::new(),
                directory: (*directory).to_owned(),
                extensions: *extensions,
            }))
        };
        UntestedCode::of_suites(&suites(running), &suites(off))
    }

    #[test]
    fn nothing_can_be_verified_if_no_suite_runs() {
        assert!(untested(&[], &[("api", PYTHON)]).is_everything());
        assert!(untested(&[], &[("", None)]).is_everything());
        assert!(!untested(&[], &[]).is_everything());
    }

    #[test]
    fn a_suite_that_is_off_forbids_its_directory_or_its_language_in_a_shared_one() {
        let forbid = |running, off| untested(running, off).forbid;
        let api = &[("api", PYTHON)];
        assert_eq!(forbid(api, &[("web", SCRIPT)]), ["web/**/*.*"]);
        assert_eq!(forbid(api, &[("", SCRIPT)]), ["**/*.{js,ts}"]);
        assert_eq!(forbid(api, &[("ap", PYTHON)]), ["ap/**/*.*"]);
        assert_eq!(forbid(&[("", SCRIPT)], &[("", PYTHON)]), ["**/*.py"]);
        assert_eq!(forbid(&[("", PYTHON)], api), ["api/**/*.*"]);
    }

    #[test]
    fn make_and_the_only_language_of_a_directory_stand_in_for_each_other() {
        assert!(untested(&[("", None)], &[("", PYTHON)]).suites.is_empty());
        assert!(untested(&[("", PYTHON)], &[("", None)]).suites.is_empty());
        let with_two_languages = untested(&[("", None), ("", SCRIPT)], &[("", PYTHON)]);
        assert_eq!(with_two_languages.forbid, ["**/*.py"]);
    }
}
