//! Recognizes the files that decide which dependencies a project has.

use std::sync::LazyLock;

use super::{PathSet, RepoPath};

/// The patterns for the manifests and lockfiles of well-known package managers.
pub const MANIFESTS_AND_LOCKFILES: &[&str] = &[
    "**/{Cargo.toml,Cargo.lock,rust-toolchain,rust-toolchain.toml}",
    "**/{package.json,package-lock.json,npm-shrinkwrap.json}",
    "**/{yarn.lock,pnpm-lock.yaml,pnpm-workspace.yaml}",
    "**/{bun.lock,bun.lockb,deno.json,deno.lock,.npmrc,.yarnrc.yml,.nvmrc}",
    "**/{pyproject.toml,setup.py,setup.cfg,*requirements*.txt,requirements/*.txt,constraints.txt}",
    "**/{Pipfile,Pipfile.lock,poetry.lock,uv.lock,pdm.lock,environment.yml,.python-version}",
    "**/{go.mod,go.sum,go.work,Gemfile,Gemfile.lock,*.gemspec,composer.json,composer.lock}",
    "**/{pom.xml,build.gradle,build.gradle.kts}",
    "**/{settings.gradle,settings.gradle.kts,libs.versions.toml}",
    "**/{mix.exs,mix.lock,*.csproj,packages.lock.json,Package.swift,Package.resolved}",
    "**/{pubspec.yaml,pubspec.lock,vcpkg.json,conanfile.txt,conanfile.py,.tool-versions}",
];

/// These patterns match copies of dependencies, and the settings that say where dependencies come
/// from.
const COPIES_AND_SOURCES: &[&str] = &[
    "**/{vendor,third_party,node_modules,.yarn,gradle/wrapper,.mvn}/**",
    "**/{.gitmodules,.cargo/config,.cargo/config.toml,.yarnrc,.pnpmfile.cjs,bunfig.toml}",
    "**/{*requirements*.in,pip.conf,uv.toml,go.work.sum,flake.nix,flake.lock,Podfile,Podfile.lock}",
    "**/{*.fsproj,Directory.Packages.props,packages.config,nuget.config,NuGet.Config,build.sbt}",
];

static DEPENDENCY_FILES: LazyLock<PathSet> = LazyLock::new(|| {
    PathSet::parse([MANIFESTS_AND_LOCKFILES, COPIES_AND_SOURCES].concat())
        .expect("the patterns are valid")
});

impl RepoPath {
    /// Whether a change to this file can change the project's dependencies.
    pub fn is_dependency_file(&self) -> bool {
        DEPENDENCY_FILES.contains(self)
    }
}
