//! The committed files that show what kind of project each directory contains.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ropewalk_git::{GitError, Repository};
use ropewalk_topology::{CommitId, PathSet, RepoPath};
use toml::Value;

/// A directory that has one of these files may contain a project.
const MANIFESTS: &[&str] = &[
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "setup.py",
    "requirements.txt",
    "go.mod",
    "GNUmakefile",
    "makefile",
    "Makefile",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "settings.gradle",
    "settings.gradle.kts",
    "Gemfile",
    "Rakefile",
    "CMakeLists.txt",
];
/// A directory that has a file with one of these extensions contains a .NET solution.
pub(crate) const DOTNET_SOLUTIONS: [&str; 2] = [".sln", ".slnx"];
/// A directory that has a file with one of these extensions contains a .NET project.
pub(crate) const DOTNET_PROJECTS: [&str; 3] = [".csproj", ".fsproj", ".vbproj"];
/// The manifests of tools that `init` has no commands for. Each has the extensions of its source
/// files, unless those may belong to a tool that `init` knows.
const UNSUPPORTED_MANIFESTS: [(&str, Option<&str>); 21] = [
    ("MODULE.bazel", None),
    ("Package.swift", Some("swift")),
    ("Pipfile", None),
    ("WORKSPACE", None),
    ("build.sbt", Some("scala")),
    ("build.xml", None),
    ("build.zig", Some("zig")),
    ("cabal.project", Some("hs")),
    ("composer.json", Some("php")),
    ("configure.ac", None),
    ("deno.json", None),
    ("deno.jsonc", None),
    ("deps.edn", Some("clj,cljc,cljs")),
    ("dune-project", Some("ml,mli")),
    ("environment.yml", None),
    ("meson.build", None),
    ("mix.exs", Some("ex,exs,heex")),
    ("project.clj", Some("clj,cljc,cljs")),
    ("pubspec.yaml", Some("dart")),
    ("rebar.config", Some("erl,hrl")),
    ("stack.yaml", Some("hs")),
];
/// The other files whose content matters.
const CONFIG_FILES: &[&str] = &[
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "uv.toml",
    "setup.cfg",
    "*requirements*.txt",
    "requirements/*.txt",
    ".cargo/config.toml",
    ".cargo/config",
    "tox.ini",
    "mypy.ini",
    ".mypy.ini",
    "*.gemspec",
    "*.sln",
    "*.slnx",
    "*.csproj",
    "*.fsproj",
    "*.vbproj",
];
/// The files whose content matters only at these paths from the root.
const ROOT_FILES: &[&str] = &[
    ".devcontainer.json",
    ".devcontainer/devcontainer.json",
    ".devcontainer/*/devcontainer.json",
    ".github/workflows/*.{yml,yaml}",
    ".env",
    ".gitlab-ci.yml",
    "{compose,docker-compose}.{yml,yaml}",
    "{compose,docker-compose}.override.{yml,yaml}",
    ".pre-commit-config.yaml",
];
/// For these files, it only matters whether they exist.
const MARKER_FILES: &[&str] = &[
    "Cargo.lock",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    "yarn.lock",
    "uv.lock",
    "manage.py",
    "bun.lock",
    "bun.lockb",
    "poetry.lock",
    "Gemfile.lock",
    "mvnw",
    "gradlew",
    "bin/rails",
    ".clang-format",
    ".eslintrc*",
    ".flake8",
    ".golangci.*",
    ".rubocop.yml",
    ".ruff.toml",
    ".clippy.toml",
    "biome.json*",
    "clippy.toml",
    "eslint.config.*",
    "pyrightconfig.json",
    "ruff.toml",
    "tsconfig.json",
];
/// These source files show that a project has doctests, Python tests or Ruby tests. They count at
/// any depth.
const SOURCE_MARKERS: &str =
    "**/{src/lib.rs,test_*.py,*_test.py,tests.py,test_*.rb,*_test.rb,*_spec.rb}";
/// Projects are looked for at the root and up to two levels below it.
const SEARCH_DEPTHS: [&str; 3] = ["", "*/", "*/*/"];

/// A manifest under one of these directories belongs to a sample or to third-party code. So does
/// one under a directory whose name starts with a dot or an underscore, such as `_examples`.
const IGNORED_DIRECTORIES: &[&str] = &[
    "benches",
    "benchmarks",
    "demo",
    "demos",
    "doc",
    "docs",
    "example",
    "examples",
    "fixtures",
    "fuzz",
    "node_modules",
    "samples",
    "templates",
    "test",
    "testdata",
    "tests",
    "third_party",
    "vendor",
];

/// The manifests, lockfiles and package manager settings of a repository.
#[derive(Debug, Clone, Default)]
pub struct ProjectFiles {
    /// The text of each file, by its path. The text is empty if only the file's presence matters.
    texts: BTreeMap<String, String>,
}

impl ProjectFiles {
    /// Reads the relevant files from a commit.
    pub(crate) fn read(repository: &Repository, commit: &CommitId) -> Result<Self, GitError> {
        let mut files = Self::default();
        for path in repository.matching_files(commit, &Self::marker_paths())? {
            files.add(&path, b"");
        }
        for path in repository.matching_files(commit, &Self::content_paths())? {
            files.add(
                &path,
                &repository.read_file(commit, &path)?.unwrap_or_default(),
            );
        }
        Ok(files)
    }

    /// Returns the paths of the files whose content matters.
    pub(crate) fn content_paths() -> PathSet {
        let mut patterns = patterns_near_root(&[MANIFESTS, CONFIG_FILES].concat());
        patterns.extend(ROOT_FILES.iter().map(ToString::to_string));
        path_set(&patterns)
    }

    /// Returns the paths of the files whose presence matters.
    pub(crate) fn marker_paths() -> PathSet {
        let unsupported = UNSUPPORTED_MANIFESTS.map(|(name, _)| name);
        let mut patterns = patterns_near_root(&[MARKER_FILES, &unsupported].concat());
        patterns.push(SOURCE_MARKERS.to_owned());
        path_set(&patterns)
    }

    /// Adds a file, or replaces its content. The content need not be valid UTF-8.
    pub fn add(&mut self, path: &RepoPath, content: &[u8]) {
        self.texts
            .insert(path.to_text().into_owned(), decode(content));
    }

    pub(crate) fn directory<'a>(&'a self, path: &'a str) -> Directory<'a> {
        Directory { files: self, path }
    }

    /// Returns the directories that have a manifest and are not ignored, shallowest first.
    pub(crate) fn project_directories(&self) -> Vec<Directory<'_>> {
        let mut by_depth = BTreeSet::new();
        for path in self.texts.keys() {
            let (directory, name) = split_path(path);
            let is_dotnet =
                has_extension(name, &DOTNET_SOLUTIONS) || has_extension(name, &DOTNET_PROJECTS);
            // .NET keeps its tests in projects of their own.
            let is_dotnet_test = is_dotnet && matches!(split_path(directory).0, "test" | "tests");
            if is_dotnet_test || (is_dotnet || MANIFESTS.contains(&name)) && !is_ignored(directory)
            {
                by_depth.insert((directory.matches('/').count(), directory));
            }
        }
        by_depth
            .into_iter()
            .map(|(_, path)| self.directory(path))
            .collect()
    }

    /// Returns the path and the text of each GitHub workflow, and of GitLab's CI file.
    pub(crate) fn ci_files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.texts
            .iter()
            .map(|(path, text)| (path.as_str(), text.as_str()))
            .filter(|(path, _)| {
                split_path(path).0 == ".github/workflows" || *path == ".gitlab-ci.yml"
            })
    }

    /// Returns the paths of the manifests whose tools `init` has no commands for, each with the
    /// extensions of its source files.
    pub(crate) fn unsupported_manifests(&self) -> Vec<(&str, Option<&'static str>)> {
        let paths = self.texts.keys().map(String::as_str);
        paths
            .filter_map(|path| {
                let (directory, name) = split_path(path);
                let (_, extensions) = UNSUPPORTED_MANIFESTS.iter().find(|it| it.0 == name)?;
                (!is_ignored(directory)).then_some((path, *extensions))
            })
            .collect()
    }
}

/// Whether the directory holds samples or third-party code.
fn is_ignored(directory: &str) -> bool {
    directory
        .split('/')
        .any(|name| name.starts_with(['.', '_']) || IGNORED_DIRECTORIES.contains(&name))
}

/// Splits a path into its directory, which is empty at the root, and its last name.
pub(crate) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Whether two directories are the same, or one of them contains the other.
pub(crate) fn are_nested(first: &str, second: &str) -> bool {
    Path::new(first).starts_with(second) || Path::new(second).starts_with(first)
}

pub(crate) fn has_extension(name: &str, extensions: &[&str]) -> bool {
    extensions.iter().any(|extension| name.ends_with(extension))
}

/// Turns a path into the start of a check's id. For example, `services/my api` becomes
/// `services-my-api-`, and the root's empty path stays empty.
pub(crate) fn id_prefix(path: &str) -> String {
    path.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .take(3)
        .map(|word| format!("{word:.12}-"))
        .collect()
}

fn patterns_near_root(names: &[&str]) -> Vec<String> {
    let names = names.join(",");
    SEARCH_DEPTHS
        .map(|depth| format!("{depth}{{{names}}}"))
        .into()
}

fn path_set(patterns: &[String]) -> PathSet {
    PathSet::parse(patterns.iter().map(String::as_str)).expect("the patterns are valid")
}

/// Decodes text as UTF-8, or as UTF-16 if it starts with that byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    text.into_owned()
}

/// Parses a TOML file. An invalid file is treated as empty, because the project's own tool gives a
/// better error when its command is tried.
pub(crate) fn parse_toml(text: &str) -> Value {
    Value::Table(text.parse().unwrap_or_default())
}

/// Looks up a key such as `tool.uv.workspace`.
pub(crate) fn toml_lookup<'a>(value: &'a Value, dotted_key: &str) -> Option<&'a Value> {
    dotted_key
        .split('.')
        .try_fold(value, |value, key| value.get(key))
}

/// A view of the [`ProjectFiles`] in one directory.
#[derive(Clone, Copy)]
pub(crate) struct Directory<'a> {
    files: &'a ProjectFiles,
    /// The path from the repository's root, which is empty for the root itself.
    pub path: &'a str,
}

impl<'a> Directory<'a> {
    /// Whether the path is safe to use both in a shell command, between single quotes, and as a
    /// path in a plan.
    pub fn has_plain_name(&self) -> bool {
        let is_plain = |c: char| c.is_alphanumeric() || "/._-+@ ".contains(c);
        self.path.chars().all(is_plain)
            && self.path.split('/').all(|name| name == name.trim())
            && self.join("file").parse::<RepoPath>().is_ok()
    }

    /// Returns the text of the file with this name, or `None` if the directory has no such file.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.files.texts.get(&self.join(name)).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }

    /// Returns the relative path and the text of each file in this directory, at any depth.
    pub fn descendants(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let prefix = self.join("");
        self.files
            .texts
            .range(prefix.clone()..)
            .map_while(move |(path, text)| Some((path.strip_prefix(&prefix)?, text.as_str())))
    }

    /// Returns the names of the files that are directly in this directory.
    pub fn file_names(&self) -> impl Iterator<Item = &'a str> {
        self.descendants()
            .map(|(path, _)| path)
            .filter(|path| !path.contains('/'))
    }

    /// Whether the name of a file in this directory starts with `prefix`.
    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.file_names().any(|name| name.starts_with(prefix))
    }

    /// Returns the directories below this one that have a file with one of `names`, have a plain
    /// name, and are not ignored.
    pub fn subdirectories_with(&self, names: &[&str]) -> Vec<Directory<'a>> {
        let prefix = self.join("");
        let paths: BTreeSet<&str> = self
            .files
            .texts
            .range(prefix.clone()..)
            .take_while(|(path, _)| path.starts_with(&prefix))
            .map(|(path, _)| split_path(path))
            .filter(|(path, name)| names.contains(name) && *path != self.path && !is_ignored(path))
            .map(|(path, _)| path)
            .collect();
        paths
            .into_iter()
            .map(|path| self.files.directory(path))
            .filter(Directory::has_plain_name)
            .collect()
    }

    /// Returns the path of this directory from `ancestor`, which is empty if they are the same.
    pub fn path_from(&self, ancestor: &Directory) -> &'a str {
        self.path[ancestor.path.len()..].trim_start_matches('/')
    }

    /// Returns the directories above this one, up to the repository's root.
    pub fn ancestors(&self) -> impl Iterator<Item = Directory<'a>> {
        let Self { files, path } = *self;
        path.match_indices('/')
            .map(move |(end, _)| &path[..end])
            .chain((!path.is_empty()).then_some(""))
            .map(move |ancestor| files.directory(ancestor))
    }

    /// Whether a directory above this one has a file with one of `names`. If so, this directory may
    /// be a member of a workspace.
    pub fn ancestor_has_any(&self, names: &[&str]) -> bool {
        self.ancestors().any(|ancestor| ancestor.has_any(names))
    }

    /// Whether one of the repository's CI files contains `text`.
    pub fn ci_mentions(&self, text: &str) -> bool {
        self.files.ci_files().any(|(_, file)| file.contains(text))
    }

    /// Returns a shell command that changes to this directory and runs `command`.
    pub fn command(&self, command: &str) -> String {
        let path = self.path;
        if path.is_empty() {
            command.to_owned()
        } else if path.contains(' ') || path.starts_with('-') {
            format!("cd './{path}' && {command}")
        } else {
            format!("cd {path} && {command}")
        }
    }

    /// Like [`Self::command`], but leaves the shell at the repository's root for the next command.
    pub fn subshell_command(&self, command: &str) -> String {
        if self.path.is_empty() {
            command.to_owned()
        } else {
            format!("({})", self.command(command))
        }
    }

    /// Returns the path of a file in this directory, from the repository's root.
    pub fn join(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}/{name}", self.path)
        }
    }
}
