//! Formats changes as patches for `git apply`, and as mails for `git am`.

use std::fmt::Display;

use bstr::{ByteSlice, ByteVec};
use git2::{DiffOptions, Oid, Patch};
use ropewalk_types::{CommitId, RepoPath};

use crate::Repository;
use crate::command::GitCommand;
use crate::error::Result;
use crate::fs_util::scratch_dir;

/// The most characters of a commit's subject that go into the name of its patch file.
const MAX_NAME_CHARS: usize = 52;
/// `git am` would mistake a message line that starts with one of these for a header, a new mail or
/// the patch.
const RESERVED_LINE_STARTS: [&str; 8] = [
    "---", "diff -", "index: ", "from", ">from", "subject:", "date:", "[patch]",
];

impl Repository {
    /// Returns a patch for `git apply`, which includes binary files. Pending objects are flushed
    /// first.
    pub fn diff(&self, from: &CommitId, to: &CommitId) -> Result<Vec<u8>> {
        self.objects.write_pending()?;
        patch(self.git(), from, to, "")
    }

    /// Returns a file name and a mail for each commit after `base` that changes something. Applying
    /// the mails to `base` with `git am` gives the tree of `tip`.
    pub fn patch_series(&self, base: &CommitId, tip: &CommitId) -> Result<Vec<(String, Vec<u8>)>> {
        self.objects.write_pending()?;
        let log = self.git().text(&[
            "log",
            "--format=%H%n%an <%ae>%n%aD%n%B",
            "--no-show-signature",
            "--encoding=UTF-8",
            "--first-parent",
            "--reverse",
            "-z",
            &format!("{base}..{tip}"),
            "--",
        ])?;
        let mut series = Vec::new();
        let mut parent = base.as_str();
        for entry in log.split_terminator('\0') {
            let mut lines = entry.lines();
            let [commit, author, date, subject] =
                std::array::from_fn(|_| lines.next().unwrap_or_default());
            let patch = patch(self.git(), parent, commit, "")?;
            parent = commit;
            if patch.is_empty() {
                continue;
            }
            let headers = format!(
                "From {commit} Mon Sep 17 00:00:00 2001\nFrom: {author}\nDate: {date}\n\
                 Subject: [PATCH] {subject}\n"
            );
            let name = file_name(series.len() + 1, subject);
            series.push((name, mail(&headers, lines, patch)));
        }
        Ok(series)
    }

    /// Returns a patch between two trees, with `prefix` before each path. Unlike [`Self::diff`], it
    /// writes no pending object to the repository.
    pub(crate) fn diff_without_flush(
        &self,
        from: Oid,
        to: Oid,
        prefix: &RepoPath,
    ) -> Result<Vec<u8>> {
        let scratch = scratch_dir()?;
        self.objects.copy_pending_to(scratch.path())?;
        let git = self
            .git()
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", scratch.path());
        patch(git, from, to, &format!("{prefix}/"))
    }
}

/// Returns a unified diff of two texts that need not be in a repository. Each text is given with
/// the label for its header line. The diff is empty if the texts are equal.
pub fn diff_texts(
    (old_label, old): (&str, &[u8]),
    (new_label, new): (&str, &[u8]),
) -> Result<Vec<u8>> {
    let hunks = hunks_between(old, new)?;
    if hunks.is_empty() {
        return Ok(hunks);
    }
    let header = format!("--- {old_label}\n+++ {new_label}\n");
    Ok([header.into_bytes(), hunks].concat())
}

/// Returns the hunks of a unified diff of two texts, without the header lines before them.
pub(crate) fn hunks_between(old: &[u8], new: &[u8]) -> Result<Vec<u8>> {
    let mut options = DiffOptions::new();
    options.force_text(true).indent_heuristic(true);
    let diff = Patch::from_buffers(old, None, new, None, Some(&mut options))?.to_buf()?;
    let start = diff.find("\n@@").map_or(diff.len(), |before| before + 1);
    Ok(diff[start..].to_vec())
}

/// Runs `git diff-tree` with options that make the patch independent of the user's configuration.
fn patch(git: GitCommand, from: impl Display, to: impl Display, prefix: &str) -> Result<Vec<u8>> {
    git.run(&[
        "diff-tree",
        "-r",
        "-p",
        &format!("--src-prefix=a/{prefix}"),
        &format!("--dst-prefix=b/{prefix}"),
        "--binary",
        "--full-index",
        "--no-ext-diff",
        "--no-textconv",
        "--ignore-submodules=none",
        &from.to_string(),
        &to.to_string(),
        "--",
    ])
}

/// Returns a name like those of `git format-patch`, such as `0001-Add-a-cache.patch`.
fn file_name(number: usize, subject: &str) -> String {
    let words: Vec<_> = subject
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    format!("{number:04}-{:.MAX_NAME_CHARS$}.patch", words.join("-"))
}

fn mail<'a>(headers: &str, message: impl Iterator<Item = &'a str>, patch: Vec<u8>) -> Vec<u8> {
    let mut body = Vec::new();
    for line in message.skip_while(|line| line.is_empty()) {
        let lower_case = line.to_lowercase();
        if RESERVED_LINE_STARTS
            .iter()
            .any(|start| lower_case.starts_with(start))
        {
            body.push(b' ');
        }
        body.push_str(line);
        body.push(b'\n');
    }
    body.push_str("---\n");
    body.extend(patch);
    // `git am` drops a carriage return at the end of a line unless it is quoted.
    let mut encoding = "8bit";
    if body.contains(&b'\r') {
        encoding = "quoted-printable";
        body = body.replace("=", "=3D").replace("\r", "=0D");
    }
    let headers = format!(
        "{headers}MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\n\
         Content-Transfer-Encoding: {encoding}\n\n"
    );
    [headers.into_bytes(), body].concat()
}
