//! The [`Repository`] handle, and how a repository is found and opened.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use bstr::ByteSlice;
use git2::ObjectFormat;
use parking_lot::Mutex;
use ropewalk_types::{CommitId, RepoPath};

use crate::command::{GitCommand, RepoDirs};
use crate::config::Config;
use crate::error::{GitError, INSTALL_GIT, IoResultExt, Result, if_present};
use crate::merge_cache::MergeCache;
use crate::objects::ObjectStore;
use crate::signature::Identity;

/// A handle to the user's git repository.
///
/// The handle is cheap to clone, and its clones share the objects that are waiting for
/// [`Repository::flush`]. The user's git configuration is read once, when the repository is opened.
#[derive(Clone)]
pub struct Repository {
    pub(crate) dirs: Arc<RepoDirs>,
    pub(crate) config: Arc<Config>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) objects: Arc<ObjectStore>,
    pub(crate) merge_cache: Arc<MergeCache>,
    /// The repositories of the submodules that have been opened, keyed by their git directory.
    pub(crate) submodules: Arc<Mutex<HashMap<PathBuf, Repository>>>,
    /// The clones that [`Repository::with_submodules`] was given, keyed by the submodule's path.
    pub(crate) given_submodules: Arc<BTreeMap<RepoPath, Repository>>,
    /// This is set only on a result of [`Repository::isolated_at`].
    pub(crate) isolated_odb: Option<Arc<IsolatedOdb>>,
}

/// An object database with a single commit, which workers use in place of the user's objects.
pub(crate) struct IsolatedOdb {
    pub base: CommitId,
    /// The object directory that contains `base` and its files.
    pub objects: PathBuf,
}

impl Repository {
    /// Opens the repository whose checkout contains `dir`.
    pub fn discover(dir: &Path) -> Result<Self> {
        let cause = format!(
            "{} is not in a git checkout that can be used",
            dir.display()
        );
        let hint = "run this in a checkout; `git init` makes one, and `git clone` makes one of a \
                    bare repository";
        if !dir.is_dir() {
            return Err(GitError::refused(
                format!("{cause}: there is no such folder"),
                hint,
            ));
        }
        Self::open(|| GitCommand::in_dir(dir)).map_err(|error| error.into_refusal(&cause, hint))
    }

    /// Opens a repository by its git directory alone, to read its commits when its checkout is
    /// gone.
    pub fn open_git_dir(git_dir: &Path) -> Result<Self> {
        let cause = format!("there is no repository at {}", git_dir.display());
        let hint = "put the repository back at that path";
        if !git_dir.is_dir() {
            return Err(GitError::refused(cause, hint));
        }
        let dirs = RepoDirs {
            root: git_dir.to_owned(),
            git_dir: git_dir.to_owned(),
            common_dir: git_dir.to_owned(),
        };
        Self::open(|| dirs.git()).map_err(|error| error.into_refusal(&cause, hint))
    }

    /// Opens the repository that the commands from `git` operate on.
    pub(crate) fn open(git: impl Fn() -> GitCommand) -> Result<Self> {
        let dirs = locate(git)?;
        let config = Config::read(&dirs)?;
        let format = if config.is("extensions.objectformat", "sha256") {
            ObjectFormat::Sha256
        } else {
            ObjectFormat::Sha1
        };
        Ok(Self {
            objects: Arc::new(ObjectStore::new(dirs.clone(), format, config.promisors())),
            identity: Arc::new(Identity::of_user(&config)),
            dirs: Arc::new(dirs),
            config: Arc::new(config),
            merge_cache: Arc::default(),
            submodules: Arc::default(),
            given_submodules: Arc::default(),
            isolated_odb: None,
        })
    }

    /// The canonical path of the top of the user's checkout.
    pub fn root(&self) -> &Path {
        &self.dirs.root
    }

    /// The canonical path of the git directory that all of the repository's worktrees share.
    pub fn common_dir(&self) -> &Path {
        &self.dirs.common_dir
    }

    /// Returns the object directories that a worker's git must be able to read: the repository's
    /// own, followed by its alternates. For an isolated repository, it returns only the copy of the
    /// base commit.
    pub fn object_dirs(&self) -> Result<Vec<PathBuf>> {
        if let Some(odb) = &self.isolated_odb {
            return Ok(vec![odb.objects.clone()]);
        }
        let mut found = Vec::new();
        let mut pending = vec![self.dirs.objects()];
        while let Some(dir) = pending.pop() {
            let canonical = if_present(dir.canonicalize()).with_path(&dir)?;
            let Some(dir) = canonical.filter(|dir| !found.contains(dir)) else {
                continue;
            };
            let list = dir.join("info/alternates");
            let lines = if_present(fs::read(&list))
                .with_path(&list)?
                .unwrap_or_default();
            let named = lines
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with(b"#"));
            pending.extend(named.map(|line| dir.join(OsStr::from_bytes(line))));
            found.push(dir);
        }
        Ok(found)
    }

    pub(crate) fn git(&self) -> GitCommand {
        self.dirs.git()
    }

    /// Starts building a git command that reads the repository's objects, and writes new ones to
    /// the object directory `objects`.
    pub(crate) fn git_writing_to(&self, objects: &Path) -> GitCommand {
        // The list of alternates is separated by colons, so the path is quoted in case it has one.
        let escaped = self
            .dirs
            .objects()
            .as_os_str()
            .as_bytes()
            .replace("\\", "\\\\")
            .replace("\"", "\\\"");
        let quoted = [b"\"", &*escaped, b"\""].concat();
        let git = self.git().env("GIT_OBJECT_DIRECTORY", objects);
        git.env(
            "GIT_ALTERNATE_OBJECT_DIRECTORIES",
            OsStr::from_bytes(&quoted),
        )
    }
}

/// Asks git for the directories of a repository.
fn locate(git: impl Fn() -> GitCommand) -> Result<RepoDirs> {
    const QUERIES: [&str; 3] = ["--show-toplevel", "--git-dir", "--git-common-dir"];
    let rev_parse =
        |queries: &[&str]| git().run(&[&["rev-parse", "--path-format=absolute"], queries].concat());
    let output = rev_parse(&QUERIES)?;
    // `git rev-parse` prints any option that it does not know.
    if output.starts_with(b"--path-format") {
        return Err(GitError::refused(
            "the installed git is too old",
            INSTALL_GIT,
        ));
    }
    let mut answers: Vec<Vec<u8>> = output.lines_with_terminator().map(Vec::from).collect();
    if answers.len() != QUERIES.len() {
        // A directory's name contains a line break, so each path needs its own command.
        answers = QUERIES
            .iter()
            .map(|query| rev_parse(&[query]))
            .collect::<Result<_>>()?;
    }
    let canonical = |answer: &[u8]| {
        let bytes = answer.strip_suffix(b"\n").unwrap_or(answer);
        let path = Path::new(OsStr::from_bytes(bytes));
        path.canonicalize().with_path(path)
    };
    Ok(RepoDirs {
        root: canonical(&answers[0])?,
        git_dir: canonical(&answers[1])?,
        common_dir: canonical(&answers[2])?,
    })
}

impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Repository").field(&self.root()).finish()
    }
}
