//! Runs git for the conversions that need it, such as the user's filters. One process handles all
//! files that have the same conversion.
//!
//! Git runs in a scratch directory and is given the attributes explicitly, so it reads nothing that
//! a worker wrote except the content that it converts.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use ropewalk_types::RepoPath;
use tempfile::TempDir;

use super::{Conversion, FILTER_COMMAND_KEYS};
use crate::Repository;
use crate::command::GitCommand;
use crate::error::{IoResultExt, Result};
use crate::fs_util::{create_parent, scratch_dir};
use crate::index::{IndexEntry, IndexFormat};
use crate::objects::ObjectDatabase;
use crate::path::RepoPathExt;

/// The temporary directory of one git process. `files` in it is git's worktree, `objects` receives
/// new blobs, and `lfs` is where the LFS filter runs.
struct ScratchDirs {
    top: TempDir,
}

impl ScratchDirs {
    fn new() -> Result<Self> {
        let scratch = Self {
            top: scratch_dir()?,
        };
        for dir in ["files", "lfs", "objects"].map(|name| scratch.path(name)) {
            fs::create_dir(&dir).with_path(&dir)?;
        }
        Ok(scratch)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let file = self.path(name);
        fs::write(&file, content).with_path(&file)?;
        Ok(file)
    }
}

impl Repository {
    /// Checks `files` out under `dir`. Their parent directories must exist.
    pub(crate) fn smudge(
        &self,
        conversion: &Conversion,
        files: &[IndexEntry],
        dir: &Path,
    ) -> Result<()> {
        self.objects.write_pending()?;
        let scratch = ScratchDirs::new()?;
        let index = scratch.write("index", IndexFormat::new(&self.objects).encode_whole(files))?;
        let mut prefix = OsString::from("--prefix=");
        prefix.push(std::path::absolute(dir).with_path(dir)?.join(""));
        let git = self
            .conversion_command(&scratch, conversion)?
            .env("GIT_INDEX_FILE", index);
        git.run(&["checkout-index".into(), "--all".into(), prefix])
            .map(drop)
            .map_err(|error| {
                let hint =
                    "make `git checkout` of this commit work first; LFS may need `git lfs fetch`";
                error.into_refusal("a file could not be checked out", hint)
            })
    }

    /// Returns the blob that git would store for each of `files`, which are under `dir`. No object
    /// is added to the repository.
    pub(crate) fn clean(
        &self,
        conversion: &Conversion,
        files: &[&RepoPath],
        dir: &Path,
    ) -> Result<Vec<Vec<u8>>> {
        let scratch = ScratchDirs::new()?;
        let mut quoted = String::new();
        for path in files {
            let copy = path.to_host_path(&scratch.path("files"));
            create_parent(&copy)?;
            fs::copy(path.to_host_path(dir), &copy).with_path(&copy)?;
            quoted += &quote_path(path);
            quoted.push('\n');
        }
        let mut git = self.conversion_command(&scratch, conversion)?;
        if let Some(name) = conversion.filter.as_ref().map(|filter| &filter.name)
            && ["clean", "process"]
                .iter()
                .any(|key| self.config.get(&format!("filter.{name}.{key}")).is_some())
        {
            // Otherwise git would store the file unconverted if the filter fails.
            git = git.setting(format!("filter.{name}.required=true"));
        }
        let git = git
            .env("GIT_INDEX_FILE", scratch.path("index"))
            .env("GIT_OBJECT_DIRECTORY", scratch.path("objects"));
        let ids = git
            .setting("core.looseCompression=0")
            .input(quoted)
            .text(&["hash-object", "-w", "--stdin-paths"])?;
        let cleaned = ObjectDatabase::open(&scratch.path("objects"), self.objects.format)?;
        ids.lines()
            .map(|id| {
                let object = cleaned.odb.read(self.objects.parse_id(id)?)?;
                Ok(object.data().to_vec())
            })
            .collect()
    }

    /// Starts building a git command that applies `conversion` to every file.
    fn conversion_command(
        &self,
        scratch: &ScratchDirs,
        conversion: &Conversion,
    ) -> Result<GitCommand> {
        let ident = if conversion.ident { "ident" } else { "-ident" };
        let mut attributes = format!("* {} {ident}", conversion.eol.as_attributes());
        let mut git = self
            .git()
            .current_dir(&scratch.path("files"))
            .env("GIT_ATTR_NOSYSTEM", "1");
        if let Some(encoding) = &conversion.encoding {
            attributes += &format!(" working-tree-encoding={encoding}");
        }
        if let Some(filter) = &conversion.filter {
            attributes += &format!(" filter={}", filter.name);
            // A filter may be a script in the checkout, or import code from its working directory,
            // so it must never run among a worker's files. It runs in the user's checkout, except
            // for LFS, which would take a file's size from the user's copy of the file.
            let filter_dir = if filter.is_lfs() {
                self.copy_lfs_settings_to(&scratch.path("lfs"))?;
                scratch.path("lfs")
            } else {
                self.root().to_owned()
            };
            git = git.env("ROPEWALK_FILTER_FOLDER", filter_dir);
            for name in FILTER_COMMAND_KEYS.map(|key| format!("filter.{}.{key}", filter.name)) {
                if let Some(command) = self.config.get(&name) {
                    git = git.setting(format!(
                        "{name}=cd \"$ROPEWALK_FILTER_FOLDER\" || exit; {command}"
                    ));
                }
            }
        }
        let mut attributes_file = OsString::from("core.attributesFile=");
        attributes_file.push(scratch.write("attributes", attributes)?);
        let overrides = [
            "core.safecrlf=false",
            "core.sparseCheckout=false",
            "core.splitIndex=false",
            "attr.tree=",
        ];
        Ok(overrides
            .into_iter()
            .fold(git.setting(attributes_file), GitCommand::setting))
    }
}

/// Quotes a path for `--stdin-paths`. Every byte is escaped, so any name is safe.
fn quote_path(path: &RepoPath) -> String {
    let escaped: String = path
        .as_bytes()
        .iter()
        .map(|byte| format!("\\{byte:03o}"))
        .collect();
    format!("\"{escaped}\"")
}
