//! The tools that read and write files. They work on a commit, and never touch the host's files.

use ropewalk_git::{CapturedChange, EntryKind, FileEdit, GitError, Repository};
use ropewalk_topology::agent::{
    Action, ActionProgress, AgentEvent, ItemSource, SearchHits, SeenFileContent, TextSearch,
    ToolError, ToolErrorCode, as_text, check_unchanged, overwrite, replace, view_directory,
    view_edited, view_file,
};
use ropewalk_topology::{CommitId, Digest, PathSet, RepoPath, Snapshot};

use super::task_context::TaskRunner;
use super::tools::{ToolOutput, ToolResult};
use crate::error::Error;

/// What a commit has at a path.
enum PathEntry {
    File(Vec<u8>),
    Directory(Vec<(RepoPath, EntryKind)>),
    /// A submodule, or a path inside one at which there is no file.
    Submodule,
    Missing,
    /// Nothing can be at the path, because this ancestor of it is a file.
    UnderFile(RepoPath),
}

/// A write whose preconditions have been checked.
struct PlannedWrite {
    /// The digest of the present content, or `None` if the file is new.
    before: Option<Digest>,
    /// The new content, or `None` if the file is deleted.
    after: Option<Vec<u8>>,
    /// For an edit, the line around which the file is shown afterwards.
    edited_line: Option<usize>,
}

impl TaskRunner<'_> {
    /// Shows a file or a directory, from line `start` to line `end` or as much as fits a page.
    pub async fn inspect(
        &self,
        path: RepoPath,
        start: Option<usize>,
        end: Option<usize>,
    ) -> ToolResult {
        let children = match self.entry_at(&path).await? {
            PathEntry::File(content) => return self.inspect_file(path, &content, start, end),
            PathEntry::Directory(children) => children,
            _ => return Err(not_found(&path).into()),
        };
        let names: Vec<String> = children
            .iter()
            .map(|(path, kind)| match kind {
                EntryKind::Directory | EntryKind::Submodule => format!("{path}/"),
                EntryKind::File | EntryKind::Symlink => path.to_string(),
            })
            .collect();
        let page_bytes = self.settings.page_bytes();
        let text = view_directory(&format!("./{path}"), &names, start, end, page_bytes)?;
        Ok(ToolOutput::new(text, ItemSource::Folder))
    }

    fn inspect_file(
        &self,
        path: RepoPath,
        content: &[u8],
        start: Option<usize>,
        end: Option<usize>,
    ) -> ToolResult {
        let page_bytes = self.settings.page_bytes();
        // The text is redacted before it is split into pages, which could cut a secret in two.
        let secrets = self.context.worktrees.secrets();
        let text = secrets.redact(as_text(&path, content)?);
        let page = view_file(&path, &text, start, end, page_bytes)?;

        let content = Digest::of(content);
        let first_unseen_line = match self.last_read(&path) {
            Some(earlier) if earlier.content == content => earlier.unseen_line,
            _ => Some(1),
        };
        let source = ItemSource::File {
            path: path.clone(),
            content,
            unseen_line: first_unseen_line.and_then(|line| page.unseen_line(line)),
        };
        let mut output = ToolOutput::new(page.text, source);
        let is_whole_file = start.is_none() && end.is_none() && text.len() < page_bytes;
        if let Some(offer) = self.settings.offer()
            && is_whole_file
            && self.may_write(&path)
        {
            output.text += offer;
            output.offer = Some(path);
        }
        Ok(output)
    }

    pub async fn search(&self, query: &str, glob: Option<String>) -> ToolResult {
        let finder = TextSearch::new(query, self.context.worktrees.secrets().clone())?;
        let glob = match glob.as_deref().unwrap_or_default().trim() {
            "" | "." => "**".to_owned(),
            // As in grep, a bare `*.py` searches every directory.
            name if name.contains('*') && !name.contains('/') && name != "**" => {
                format!("**/{name}")
            }
            glob => glob.to_owned(),
        };
        let paths = PathSet::parse([glob.as_str()]).map_err(|error| {
            ToolErrorCode::BadArguments.with_message(format!("{error}; {}.", error.hint))
        })?;
        let commit = self.files().commit;
        let searching = self.context.git(move |git| {
            let mut hits = SearchHits::default();
            git.visit_files(&commit, &paths, |path, content| {
                finder.scan(path, content, &mut hits)
            })?;
            Ok(hits)
        });
        let hits = searching.await?;
        Ok(ToolOutput::new(hits.view(), ItemSource::Search(hits.paths)))
    }

    /// Creates, edits or deletes a file. The intent is recorded before the commit is made.
    pub async fn write(&self, key: u64, action: &Action, path: RepoPath) -> ToolResult {
        let last_read = self.last_read(&path);
        let write = plan_write(action, &path, self.entry_at(&path).await?, last_read)?;
        let intended = AgentEvent::EffectIntended {
            key,
            before: write.before,
            after: write.after.as_ref().map(Digest::of),
        };
        self.record_once(ActionProgress::Intended, intended)?;

        let snapshot = match self.conversation(|conversation| conversation.applied().cloned()) {
            Some(applied) => applied,
            None => self.commit_file(&path, write.after.clone()).await?,
        };
        self.context
            .journal
            .share_commit(&self.task.name, &snapshot.commit);
        let applied = AgentEvent::EffectApplied {
            key,
            snapshot: snapshot.clone(),
        };
        self.record_once(ActionProgress::Applied, applied)?;

        let pending_checks = self.pending_checks_text(&snapshot);
        let Some(content) = write.after else {
            let text = format!("Deleted {path}. {pending_checks}");
            return Ok(ToolOutput::new(text, ItemSource::Ropewalk));
        };
        let Some(line) = write.edited_line else {
            let text = format!("Wrote {path}. {pending_checks}");
            return Ok(ToolOutput::new(text, ItemSource::Ropewalk));
        };
        let page = view_edited(&path, &content, line, self.settings.page_bytes());
        // The edit may have moved every line from the edited line onwards.
        let unseen_line = last_read.and_then(|read| page.unseen_line(read.unseen_line?.min(line)));
        let source = ItemSource::File {
            path,
            content: Digest::of(content),
            unseen_line,
        };
        let text = format!("Edited {}{pending_checks}", page.text);
        Ok(ToolOutput::new(text, source))
    }

    /// Makes a commit in which the file has `content`, or is deleted if that is `None`.
    async fn commit_file(&self, path: &RepoPath, content: Option<Vec<u8>>) -> ToolResult<Snapshot> {
        let package = self.conversation(|conversation| conversation.package().cloned());
        let package = package.ok_or_else(|| Error::bug("a read-only session tried to write"))?;
        let journal = &self.context.journal;
        let message = journal.read(|run| run.commit_message(&package));
        let writes = journal.read(|run| run.allowlist(&package).writable());
        let commit = self.files().commit;
        let parent = self.task.start.clone();
        let stamp = self.context.commit_time;
        let secrets = self.context.worktrees.secrets().clone();
        let target = path.clone();
        let rewriting = self.context.git(move |git| {
            git.commit_file_edit(&FileEdit {
                commit: &commit,
                parent: &parent,
                path: &target,
                content: content.as_deref(),
                writes: &writes,
                secrets: &secrets,
                message: &message,
                time: stamp,
            })
        });
        let (code, cause) = match rewriting.await? {
            CapturedChange::Changed { snapshot, changes }
                if changes.iter().all(|change| change.path == *path) =>
            {
                return Ok(snapshot);
            }
            CapturedChange::Secret { name, .. } => (
                ToolErrorCode::Secret,
                format!("{path} would hold the secret {name}"),
            ),
            CapturedChange::Refused { cause, .. } => (ToolErrorCode::CannotStore, cause),
            CapturedChange::Unchanged => (
                ToolErrorCode::CannotStore,
                format!("git ignores {path}, or sees no difference in it"),
            ),
            CapturedChange::InSubmodule { .. } | CapturedChange::Changed { .. } => (
                ToolErrorCode::CannotStore,
                format!("{path} is a submodule or lies in one"),
            ),
        };
        let message = format!("{cause}. Nothing was changed. Find another way, or abstain.");
        Err(code.with_message(message).into())
    }

    fn may_write(&self, path: &RepoPath) -> bool {
        self.with_run(|run, conversation| {
            let package = conversation.package();
            package.is_some_and(|package| run.allowlist(package).allows(path))
        })
    }

    /// What the model has seen of the file, if it has inspected the file.
    fn last_read(&self, path: &RepoPath) -> Option<SeenFileContent> {
        self.conversation(|conversation| conversation.last_read(path))
    }

    async fn entry_at(&self, path: &RepoPath) -> Result<PathEntry, Error> {
        let commit = self.files().commit;
        let path = path.clone();
        self.context
            .git(move |git| read_entry(git, &commit, &path))
            .await
    }
}

fn read_entry(git: &Repository, commit: &CommitId, path: &RepoPath) -> Result<PathEntry, GitError> {
    let bytes = path.as_bytes();
    let kind = if bytes.is_empty() {
        Some(EntryKind::Directory)
    } else {
        git.kind_at(commit, path)?
    };
    if kind == Some(EntryKind::Directory) {
        return git.children(commit, Some(path)).map(PathEntry::Directory);
    }
    if let Some(content) = git.read_as_checked_out(commit, path)? {
        return Ok(PathEntry::File(content));
    }
    if kind == Some(EntryKind::Submodule) {
        return Ok(PathEntry::Submodule);
    }
    for slash in (0..bytes.len()).filter(|&index| bytes[index] == b'/') {
        let ancestor = RepoPath::from_bytes(&bytes[..slash]);
        if git.kind_at(commit, &ancestor)? == Some(EntryKind::File) {
            return Ok(PathEntry::UnderFile(ancestor));
        }
    }
    Ok(PathEntry::Missing)
}

/// Checks that the action makes sense for what is at the path, and works out the new content.
fn plan_write(
    action: &Action,
    path: &RepoPath,
    entry: PathEntry,
    last_read: Option<SeenFileContent>,
) -> Result<PlannedWrite, ToolError> {
    match (action, entry) {
        (_, PathEntry::File(content)) => plan_change(action, path, &content, last_read),
        (_, PathEntry::Directory(_)) => {
            Err(ToolErrorCode::AlreadyExists
                .with_message(format!("{path} is a folder. Name a file.")))
        }
        (_, PathEntry::Submodule) => Err(ToolErrorCode::CannotStore.with_message(format!(
            "{path} is a submodule or lies in one. Work without it."
        ))),
        (Action::Create { .. }, PathEntry::UnderFile(file)) => {
            let message = format!("{file} is a file. Choose another path.");
            Err(ToolErrorCode::AlreadyExists.with_message(message))
        }
        (Action::Create { content, .. }, PathEntry::Missing) => Ok(PlannedWrite {
            before: None,
            after: Some(content.clone().into_bytes()),
            edited_line: None,
        }),
        _ => Err(not_found(path)),
    }
}

/// Plans a write to a file that exists. The model must have seen the content that it changes.
fn plan_change(
    action: &Action,
    path: &RepoPath,
    content: &[u8],
    last_read: Option<SeenFileContent>,
) -> Result<PlannedWrite, ToolError> {
    let before = Some(Digest::of(content));
    let seen_content = last_read.map(|read| read.content);
    let check_is_text_and_seen = || {
        as_text(path, content)?;
        check_unchanged(path, content, seen_content)
    };
    let (after, edited_line) = match action {
        Action::Edit { old, new, .. } => {
            check_is_text_and_seen()?;
            let (after, line) = replace(content, old, new)?;
            (Some(after), Some(line))
        }
        Action::Create { content: new, .. } => {
            let Some(last_read) = last_read else {
                return Err(ToolErrorCode::AlreadyExists.with_message(format!(
                    "{path} is there already. Inspect it first; then you may edit or replace it."
                )));
            };
            check_is_text_and_seen()?;
            if let Some(line) = last_read.unseen_line {
                return Err(ToolErrorCode::NotRead.with_message(format!(
                    "you have seen only a part of {path}, and the rest would be lost. Use edit, or \
                     inspect it from start {line} to its end."
                )));
            }
            (Some(overwrite(content, new)?), None)
        }
        // A file can be deleted without being read first, because a binary file cannot be read.
        _ => {
            check_unchanged(path, content, seen_content.or(before))?;
            (None, None)
        }
    };
    Ok(PlannedWrite {
        before,
        after,
        edited_line,
    })
}

fn not_found(path: &RepoPath) -> ToolError {
    ToolErrorCode::NotFound.with_message(format!(
        "there is no file {path}. Inspect a folder to see what is there, or create it."
    ))
}
