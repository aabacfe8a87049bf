//! Decides which paths a package may change.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::{CheckId, PackageId, PathSet, RepoPath};

/// Files through which a worker could switch tests off without touching a test.
pub(crate) static RUNNER_SETTINGS: LazyLock<PathSet> = LazyLock::new(|| {
    PathSet::parse([
        "ropewalk.toml",
        "**/{Makefile,makefile,GNUmakefile,justfile,Justfile,Taskfile.yml,CMakeLists.txt}",
        "**/{conftest.py,pytest.ini,.pytest.ini,pytest.toml,.pytest.toml,tox.ini,noxfile.py}",
        "**/{pyproject.toml,setup.cfg,sitecustomize.py,usercustomize.py}",
        "**/{Cargo.toml,.cargo/config,.cargo/config.toml,.config/nextest.toml}",
        "**/{package.json,.npmrc,deno.json,deno.jsonc,bunfig.toml,.mocharc.*,karma.conf.*}",
        "**/{jest,vitest,vite,playwright,cypress,ava}.config.*",
        "**/{.rspec,Rakefile,phpunit.xml,phpunit.xml.dist,pom.xml,build.gradle,build.gradle.kts}",
    ])
    .expect("these patterns are valid")
});

/// Why a package may not change a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteDenial {
    /// The path matches the plan's `protect` or `forbid`.
    Protected,
    /// The path belongs to the named package, which writes a test.
    Reserved(PackageId),
    /// The path configures a test runner, and the allowlist matches it only by a pattern or a
    /// directory.
    RunnerSettings,
    /// The allowlist does not match the path.
    Outside,
}

/// The paths that one package may change.
#[derive(Debug)]
pub struct Allowlist<'a> {
    /// The package's `writes` and `shares`. In a shared session, these are the entries of every
    /// package.
    entries: Vec<&'a PathSet>,
    /// The paths that the user added during the run.
    approved: &'a [RepoPath],
    protection: PathSet,
    reserved: Vec<(&'a PackageId, &'a PathSet)>,
}

impl<'a> Allowlist<'a> {
    /// Builds a package's allowlist from the plan and the paths that the user has approved for it.
    pub fn new(plan: &'a Plan, id: &PackageId, approved: &'a [RepoPath]) -> Self {
        let index = plan.index_of(id);
        let packages = if plan.topology.rules().shares_session {
            &plan.packages[..]
        } else {
            &plan.packages[index..=index]
        };
        let entries = packages
            .values()
            .flat_map(|package| [&package.writes, &package.shares])
            .collect();
        Self {
            entries,
            approved,
            protection: plan.protection(),
            reserved: reserved(plan, id, &written_checks(plan)),
        }
    }

    /// Returns why the package may not change a path, or `None` if it may.
    pub fn denial(&self, path: &RepoPath) -> Option<WriteDenial> {
        if self.protection.contains(path) {
            Some(WriteDenial::Protected)
        } else if let Some((writer, _)) =
            self.reserved.iter().find(|(_, paths)| paths.contains(path))
        {
            Some(WriteDenial::Reserved((*writer).clone()))
        } else if self.entries.iter().any(|entry| entry.has_literal(path))
            || self.approved.contains(path)
        {
            None
        } else if !self.entries.iter().any(|entry| entry.contains(path)) {
            Some(WriteDenial::Outside)
        } else {
            RUNNER_SETTINGS
                .contains(path)
                .then_some(WriteDenial::RunnerSettings)
        }
    }

    /// Returns whether the package may change a path.
    pub fn allows(&self, path: &RepoPath) -> bool {
        self.denial(path).is_none()
    }

    /// Returns the entries as one set, before protected and reserved paths are taken away.
    pub fn writable(&self) -> PathSet {
        self.entries
            .iter()
            .flat_map(|entry| entry.patterns())
            .cloned()
            .collect()
    }

    /// Returns the paths of test writers that this package may not change.
    pub(crate) fn reserved(&self) -> impl Iterator<Item = &PathSet> {
        self.reserved.iter().map(|(_, paths)| *paths)
    }
}

/// A check, and the package that writes its test.
pub(super) type WrittenCheck<'a> = (&'a CheckId, &'a PackageId);

/// Returns the checks that have a writer. They are few, even in a plan with thousands of checks.
pub(super) fn written_checks(plan: &Plan) -> Vec<WrittenCheck<'_>> {
    let checks = plan.checks.iter();
    let written = checks.filter_map(|(id, check)| Some((id, check.written_by.as_ref()?)));
    written.collect()
}

/// Returns the test writers whose `writes` a package may not change. Two writers may take turns in
/// one directory, unless one of them has to make the other's test pass.
pub(super) fn reserved<'a>(
    plan: &'a Plan,
    id: &PackageId,
    written: &[WrittenCheck<'a>],
) -> Vec<(&'a PackageId, &'a PathSet)> {
    let is_writer = written.iter().any(|(_, writer)| *writer == id);
    written
        .iter()
        .filter(|(check, _)| !is_writer || plan.packages[id].checks.contains(check))
        .filter(|(_, writer)| *writer != id)
        .map(|&(_, writer)| (writer, &plan.packages[writer].writes))
        .collect()
}

impl WriteDenial {
    pub(crate) fn can_be_approved(&self) -> bool {
        matches!(self, Self::Outside | Self::RunnerSettings)
    }
}

impl fmt::Display for WriteDenial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Protected => f.write_str("is protected"),
            Self::Reserved(writer) => write!(f, "belongs to the test writer {writer}"),
            Self::RunnerSettings => {
                f.write_str("configures tests, and the allowlist does not name it literally")
            }
            Self::Outside => f.write_str("is outside the allowlist"),
        }
    }
}

/// A path that a package wrote, or tried to write, without permission.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// The forbidden path.
    pub path: RepoPath,
    /// Why the package may not write it.
    pub denial: WriteDenial,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.denial)
    }
}
