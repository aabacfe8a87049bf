//! A project in the repository, with the commands that might set it up and check it.

use std::fmt;

use ropewalk_topology::{CheckId, RepoPath, Service};
use serde::{Serialize, Serializer};

use crate::files::Directory;
use crate::machine::Machine;

/// A package manager or build tool that `init` recognizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    /// Rust, with a `Cargo.toml`.
    Cargo,
    /// Node.js, unless the project asks for another package manager.
    Npm,
    /// Node.js with pnpm.
    Pnpm,
    /// Node.js with any version of Yarn.
    Yarn,
    /// JavaScript with Bun.
    Bun,
    /// Python with uv.
    Uv,
    /// Python with pip and a virtual environment.
    Pip,
    /// Python with Poetry.
    Poetry,
    /// Go, with a `go.mod`.
    Go,
    /// A Makefile that has a test or build target.
    Make,
    /// The JVM, with a `pom.xml`.
    Maven,
    /// The JVM, with a Gradle build.
    Gradle,
    /// Ruby, with a `Gemfile`.
    Bundler,
    /// Ruby with only the gems that are installed on the machine.
    Ruby,
    /// .NET, with a solution or a project file.
    Dotnet,
    /// C or C++, with a `CMakeLists.txt`.
    Cmake,
    /// The hooks in `.pre-commit-config.yaml`.
    #[serde(rename = "pre-commit")]
    PreCommit,
}

impl Tool {
    /// Returns the extensions of the source files that the tool's tests cover, separated by commas.
    /// Returns `None` for a tool that is used with any language.
    pub(crate) fn source_extensions(self) -> Option<&'static str> {
        Some(match self {
            Self::Cargo => "rs",
            Self::Npm | Self::Pnpm | Self::Yarn | Self::Bun => {
                "js,jsx,mjs,cjs,ts,tsx,mts,cts,vue,svelte"
            }
            Self::Uv | Self::Pip | Self::Poetry => "py,pyx",
            Self::Go => "go",
            Self::Maven | Self::Gradle => "java,kt,scala,groovy",
            Self::Bundler | Self::Ruby => "rb,erb",
            Self::Dotnet => "cs,fs,vb,razor,cshtml",
            Self::Cmake => "c,cc,cpp,cxx,h,hh,hpp",
            Self::Make | Self::PreCommit => return None,
        })
    }
}

/// The project of one tool in one directory. All of its commands start at the repository's root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Project {
    /// The tool that builds the project.
    pub tool: Tool,
    /// The project's directory, which is empty for the repository's root.
    #[serde(rename = "folder")]
    pub directory: String,
    /// Alternative setup commands, best first. The list is empty if the project needs no setup.
    #[serde(skip)]
    pub(crate) setups: Vec<String>,
    /// The command that fills the build caches after setup.
    pub warmup: Option<String>,
    /// A better way to set the project up, if its usual install also builds it.
    #[serde(skip)]
    pub(crate) separate_build: Option<SeparateBuild>,
    #[serde(skip)]
    pub(crate) checks: Vec<CheckCandidate>,
    /// The commands that rewrite the project's files in its own style, one for each directory that
    /// has a formatter.
    #[serde(skip)]
    pub(crate) formatters: Vec<String>,
    /// A program that setup needs and that is not installed, so that trying setup is pointless.
    #[serde(skip)]
    pub(crate) missing_program: Option<String>,
    /// Another way to build the same code, which is tried if none of `setups` works.
    #[serde(skip)]
    pub(crate) fallback: Option<Box<Project>>,
}

/// An install that reads no source file, and the build that each check must then start with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SeparateBuild {
    pub install: String,
    /// `None` if the checks build the project anyway.
    pub build: Option<String>,
}

/// The tests of one directory, which may or may not run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Suite {
    /// What messages call the suite.
    pub name: String,
    /// The directory that is tested, which is empty for the repository's root.
    pub directory: String,
    /// The extensions of the source files, separated by commas. It is `None` for a command such as
    /// `make test`, which may run the tests of any language.
    pub extensions: Option<&'static str>,
}

/// A check that has not been tried yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CheckCandidate {
    pub id: CheckId,
    /// The directory that is checked, which is empty for the repository's root.
    pub directory: String,
    pub plain: CheckCommand,
    /// The same check with a JUnit report, if the test runner can write one.
    pub with_junit: Option<CheckCommand>,
    /// Whether the check runs tests, as opposed to a linter or a build.
    pub runs_tests: bool,
    /// Whether the check has commands from a CI file, which expect setup's programs on `PATH`.
    pub has_ci_commands: bool,
    /// Checks that each run a part of this one. They are tried if this one cannot be used.
    pub parts: Vec<CheckCandidate>,
}

/// One way to run a check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CheckCommand {
    /// The shell command.
    pub run: String,
    /// The path or pattern of the JUnit reports that the command writes, if it writes any.
    pub junit: Option<RepoPath>,
    /// The command that runs only the tests that the file `$ROPEWALK_TESTS` names, if there is one.
    pub only: Option<String>,
    /// The services that are started for the command.
    #[serde(serialize_with = "serialize_names")]
    pub services: Vec<Service>,
}

fn serialize_names<S: Serializer>(services: &[Service], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(services.iter().map(|service| &service.name))
}

impl Project {
    /// Creates a project that has no commands yet.
    pub(crate) fn new(tool: Tool, directory: &Directory) -> Self {
        Self {
            tool,
            directory: directory.path.to_owned(),
            setups: Vec::new(),
            warmup: None,
            separate_build: None,
            checks: Vec::new(),
            formatters: Vec::new(),
            missing_program: None,
            fallback: None,
        }
    }

    /// Records that the project's setup needs `program`.
    pub(crate) fn needing(mut self, program: &str, machine: &dyn Machine) -> Self {
        self.missing_program = (!machine.has_program(program)).then(|| program.to_owned());
        self
    }

    /// Returns the same project with its build moved from setup into the checks, where possible.
    pub(crate) fn with_separate_build(&self) -> Self {
        let mut project = self.clone();
        if let Some(fallback) = &mut project.fallback {
            **fallback = fallback.with_separate_build();
        }
        let Some(SeparateBuild { install, build }) = &self.separate_build else {
            return project;
        };
        project.setups = vec![install.clone()];
        if let Some(build) = build {
            for check in &mut project.checks {
                check.start_with(&format!("{build} &&\n"));
            }
        }
        project
    }
}

impl CheckCandidate {
    /// Creates a check that runs `command` in `directory`, such as a linter or a build.
    pub fn new(id: &str, directory: &Directory, command: &str) -> Self {
        Self {
            id: id.into(),
            directory: directory.path.to_owned(),
            plain: CheckCommand {
                run: directory.command(command),
                junit: None,
                only: None,
                services: Vec::new(),
            },
            with_junit: None,
            runs_tests: false,
            has_ci_commands: false,
            parts: Vec::new(),
        }
    }

    /// Like [`Self::new`], for a command that runs tests.
    pub fn tests(id: &str, directory: &Directory, command: &str) -> Self {
        Self {
            runs_tests: true,
            ..Self::new(id, directory, command)
        }
    }

    /// Offers another command for the same check, which writes a JUnit report. The `report` path is
    /// relative to `directory`.
    pub fn offer_junit(&mut self, directory: &Directory, command: &str, report: &str) {
        self.with_junit = Some(CheckCommand {
            run: directory.command(command),
            junit: Some(RepoPath::from_bytes(directory.join(report))),
            only: None,
            services: Vec::new(),
        });
    }

    /// Offers a command that writes the report of [`Self::offer_junit`] for only some tests.
    pub fn offer_only(&mut self, directory: &Directory, command: &str) {
        if let Some(with_junit) = &mut self.with_junit {
            with_junit.only = Some(directory.command(command));
        }
    }

    /// Returns the same check with `services` started for each of its commands.
    pub fn with_services(&self, services: &[Service]) -> Self {
        let mut check = self.clone();
        for command in check.with_junit.iter_mut().chain([&mut check.plain]) {
            command.services = services.to_vec();
        }
        check
    }

    /// Puts `first` in front of each of the check's commands.
    pub fn start_with(&mut self, first: &str) {
        for command in self.with_junit.iter_mut().chain([&mut self.plain]) {
            for script in command.only.iter_mut().chain([&mut command.run]) {
                script.insert_str(0, first);
            }
        }
        for part in &mut self.parts {
            part.start_with(first);
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.directory.is_empty() {
            self.tool.fmt(f)
        } else {
            write!(f, "{} in {}", self.tool, self.directory)
        }
    }
}
