//! Lists the files of a run's merged change, and loads the content of each.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ropewalk_actors::Error;
use ropewalk_git::{FileDiff, FileVersion, Repository};
use ropewalk_runs::StoredRun;
use ropewalk_topology::{ChangeKind, CommitId, PackageId, PathChange, RepoPath, RunId};
use serde::Serialize;
use tokio::task::block_in_place;

/// A file with a larger diff is listed with its counts, but its lines are not shown.
const MAX_HUNKS_BYTES: usize = 8 << 20;
/// The unchanged lines of a larger file cannot be unfolded.
const MAX_OLD_TEXT_BYTES: usize = 1 << 20;
const MAX_IMAGE_BYTES: usize = 2 << 20;

/// The lock files whose names do not end in `.lock` or `.lockfile`.
const OTHER_LOCK_FILES: [&str; 9] = [
    ".terraform.lock.hcl",
    "Package.resolved",
    "bun.lockb",
    "go.sum",
    "go.work.sum",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "packages.lock.json",
    "pnpm-lock.yaml",
];

/// The image formats that browsers show and that cannot hold a script, by their first bytes.
const IMAGE_FORMATS: [(&[u8], &str); 4] = [
    (b"\x89PNG", "png"),
    (b"\xff\xd8\xff", "jpeg"),
    (b"GIF8", "gif"),
    (b"RIFF", "webp"),
];

/// The document that the review screen loads first.
#[derive(Serialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Review {
    /// The first is the whole change. A revision also has the change since the result that it
    /// revised. There are none until the merge gate has merged something.
    pub comparisons: Vec<Comparison>,
}

/// The files that differ between two commits.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    pub from: CommitId,
    pub to: CommitId,
    pub files: Vec<ReviewFile>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReviewFile {
    path: String,
    renamed_from: Option<String>,
    kind: ChangeKind,
    pub category: FileCategory,
    pub added: usize,
    pub removed: usize,
    old_bytes: Option<usize>,
    new_bytes: Option<usize>,
    /// What the file has become, such as "executable", if that is not an ordinary file or has
    /// changed.
    new_mode: Option<&'static str>,
    /// The packages that changed the file, in merge order.
    packages: Vec<PackageId>,
    #[serde(skip)]
    diff: FileDiff,
}

/// Only a file in the category `Source` starts unfolded.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileCategory {
    Source,
    Binary,
    Lock,
    Generated,
}

/// What the page shows when a file is unfolded.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FileContent {
    /// The hunks of the file's unified diff, unless they are too large.
    pub hunks: Option<String>,
    /// The whole file before the change, from which the page takes the unchanged lines.
    pub old_text: Option<String>,
    /// A `data:` URL of the image before the change.
    pub old_image: Option<String>,
    /// A `data:` URL of the image after the change.
    pub new_image: Option<String>,
}

/// A run's review, with the repository from which its files' content is read.
pub struct LoadedReview {
    pub run: RunId,
    pub review: Review,
    repository: Repository,
}

impl LoadedReview {
    /// Returns `None` if the run has no merged change.
    pub fn load(stored: &StoredRun) -> Result<Option<Self>, Error> {
        let run = &stored.run;
        let Some(merged) = run.merged() else {
            return Ok(None);
        };
        let repository = stored.repository_for_reading()?;
        let to = &merged.result.commit;
        let states = || merged.packages.iter().map(|id| (id, run.package_state(id)));

        let whole = writers(states().map(|(id, state)| (id, state.changed_paths())));
        let mut comparisons = vec![compare(&repository, &run.base().commit, to, &whole)?];
        if let Some(revision) = run.revision() {
            let revised = writers(
                states()
                    .map(|(id, state)| (id, state.change.iter().flat_map(|change| &change.paths))),
            );
            comparisons.push(compare(&repository, &revision.result.commit, to, &revised)?);
        }
        Ok(Some(Self {
            run: run.id().clone(),
            review: Review { comparisons },
            repository,
        }))
    }

    /// Finds the comparison between two commits, which are given in hexadecimal.
    pub fn comparison(&self, from: &str, to: &str) -> Option<&Comparison> {
        let mut comparisons = self.review.comparisons.iter();
        comparisons.find(|found| found.from.as_str() == from && found.to.as_str() == to)
    }

    /// Reads the content of one of the review's files. This function blocks.
    pub fn content(&self, file: &ReviewFile) -> Result<FileContent, Error> {
        let diff = &file.diff;
        let hunks = self.repository.hunks(diff)?;
        let hunks = (hunks.len() <= MAX_HUNKS_BYTES).then(|| lossy(&hunks));
        let has_unchanged_lines = file.kind == ChangeKind::Modified
            && hunks.as_ref().is_some_and(|text| !text.is_empty());
        let old_text = match diff.old {
            Some(old) if has_unchanged_lines && old.bytes <= MAX_OLD_TEXT_BYTES => {
                Some(lossy(&self.repository.read_version(Some(old))?))
            }
            _ => None,
        };
        Ok(FileContent {
            hunks,
            old_text,
            old_image: self.image_url(diff.old.filter(|_| diff.is_binary))?,
            new_image: self.image_url(diff.new.filter(|_| diff.is_binary))?,
        })
    }

    fn image_url(&self, version: Option<FileVersion>) -> Result<Option<String>, Error> {
        let version = version.filter(|version| version.bytes <= MAX_IMAGE_BYTES);
        let content = self.repository.read_version(version)?;
        let mut formats = IMAGE_FORMATS.iter();
        let format = formats.find(|(start, format)| {
            // Other formats than WebP start with `RIFF` too.
            content.starts_with(start) && (*format != "webp" || content.get(8..12) == Some(b"WEBP"))
        });
        let url = |format| format!("data:image/{format};base64,{}", BASE64.encode(&content));
        Ok(format.map(|(_, format)| url(format)))
    }
}

/// For each path, the packages that changed it.
type Writers<'a> = HashMap<&'a RepoPath, Vec<&'a PackageId>>;

fn writers<'a>(
    packages: impl Iterator<Item = (&'a PackageId, impl Iterator<Item = &'a PathChange>)>,
) -> Writers<'a> {
    let mut writers = Writers::new();
    for (id, changes) in packages {
        for change in changes {
            writers.entry(&change.path).or_default().push(id);
        }
    }
    writers
}

fn compare(
    repository: &Repository,
    from: &CommitId,
    to: &CommitId,
    writers: &Writers<'_>,
) -> Result<Comparison, Error> {
    let diffs = block_in_place(|| repository.file_diffs(from, to))?;
    let files = diffs.into_iter().map(|diff| ReviewFile::new(diff, writers));
    Ok(Comparison {
        from: from.clone(),
        to: to.clone(),
        files: files.collect(),
    })
}

impl ReviewFile {
    fn new(diff: FileDiff, writers: &Writers<'_>) -> Self {
        let paths = diff.renamed_from.iter().chain([&diff.path]);
        let packages = paths.filter_map(|path| writers.get(path)).flatten();
        let mut packages: Vec<PackageId> = packages.map(|&id| id.clone()).collect();
        packages.dedup();
        Self {
            path: diff.path.to_string(),
            renamed_from: diff.renamed_from.as_ref().map(RepoPath::to_string),
            kind: diff.kind(),
            category: category(&diff),
            added: diff.added,
            removed: diff.removed,
            old_bytes: diff.old.map(|version| version.bytes),
            new_bytes: diff.new.map(|version| version.bytes),
            new_mode: describe_mode(&diff),
            packages,
            diff,
        }
    }
}

fn category(diff: &FileDiff) -> FileCategory {
    let path = diff.path.to_string();
    let name = path.rsplit('/').next().unwrap_or_default();
    if diff.is_binary {
        FileCategory::Binary
    } else if name.ends_with(".lock")
        || name.ends_with(".lockfile")
        || OTHER_LOCK_FILES.contains(&name)
    {
        FileCategory::Lock
    } else if diff.is_generated {
        FileCategory::Generated
    } else {
        FileCategory::Source
    }
}

fn describe_mode(diff: &FileDiff) -> Option<&'static str> {
    const EXECUTABLE: u32 = 0o100755;
    const SYMLINK: u32 = 0o120000;
    const SUBMODULE: u32 = 0o160000;
    match (diff.old.map(FileVersion::mode), diff.new?.mode()) {
        (_, SYMLINK) => Some("symbolic link"),
        (_, SUBMODULE) => Some("submodule"),
        (Some(old), new) if old == new => None,
        (_, EXECUTABLE) => Some("now executable"),
        (Some(EXECUTABLE), _) => Some("no longer executable"),
        (Some(_), _) => Some("now a regular file"),
        (None, _) => None,
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
