//! Reads the files that the status scan found, to learn which really changed and whether they may
//! be stored, and then stores them.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::ffi::OsStringExt;

use git2::{ObjectType, Oid};
use ropewalk_types::{Digest, RepoPath, Secrets};

use super::plaintexts::Plaintexts;
use super::scope::{CHANGED_WHILE_READ, Scope};
use super::status_scan::{FoundFile, Status};
use super::{CaptureAbort, CaptureResult};
use crate::convert::{Attributes, Conversion};
use crate::error::{GitError, IoResultExt, Result};
use crate::fs_util::{create_parent, scratch_dir};
use crate::objects::{Mode, TreeEdits, TreeEntry};
use crate::path::{RepoPathExt, root};
use crate::read_beneath::read_beneath;

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_CHANGE_BYTES: u64 = 4 << 30;

/// The change in one scope, which has been validated but is not stored yet.
pub(super) struct ValidatedChange<'a> {
    scope: Scope<'a>,
    /// The edits that need no new blob: deletions, and files whose content is unchanged.
    edits: TreeEdits,
    /// The files with new content, grouped by how they are converted.
    changed: BTreeMap<Conversion, Vec<(RepoPath, Mode)>>,
    validated: ValidatedContents,
}

/// The digest of each changed file as it was validated. This is empty unless the worker is still
/// running, and so could replace a file before it is stored.
type ValidatedContents = HashMap<RepoPath, Digest>;

impl<'a> ValidatedChange<'a> {
    /// Reads each file in `status`. Fails if one contains a secret, is too large, or would be
    /// stored without the encryption that it needs.
    pub fn new(scope: Scope<'a>, status: Status) -> CaptureResult<Self> {
        let mut edits: TreeEdits = status
            .deleted
            .into_iter()
            .map(|path| (path, None))
            .collect();
        let mut changed = BTreeMap::<_, Vec<_>>::new();
        let mut validator = FileValidator::new(&scope, &status.files)?;
        for (path, file) in status.files {
            let mode = file.mode;
            match validator.validate(&path, &file)? {
                FileContent::Unchanged(id) => {
                    edits.insert(path, Some(TreeEntry { mode, id }));
                }
                FileContent::Changed(conversion) => {
                    changed.entry(conversion).or_default().push((path, mode));
                }
            }
        }
        let validated = std::mem::take(&mut validator.validated);
        drop(validator);
        Ok(Self {
            scope,
            edits,
            changed,
            validated,
        })
    }

    /// Creates the blobs, and returns the scope with its new tree.
    pub fn store(self) -> CaptureResult<(Scope<'a>, Oid)> {
        let Self {
            scope,
            mut edits,
            changed,
            validated,
        } = self;
        let objects = &scope.repository.objects;
        let (by_git, plain): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|(conversion, _)| conversion.needs_git());
        // Converting with git can still fail or reveal a secret, so it is finished before any blob
        // is added.
        let mut converted = Vec::new();
        for (conversion, files) in by_git {
            let blobs = convert_with_git(&scope, &conversion, &files, &validated)?;
            converted.extend(files.into_iter().zip(blobs));
        }
        for ((path, mode), blob) in converted {
            let id = objects.add(ObjectType::Blob, blob)?;
            edits.insert(path, Some(TreeEntry { mode, id }));
        }
        for (conversion, files) in plain {
            for (path, mode) in files {
                let blob = conversion
                    .eol
                    .clean(read_again(&scope, &path, mode, &validated)?);
                let id = objects.add(ObjectType::Blob, blob)?;
                edits.insert(path, Some(TreeEntry { mode, id }));
            }
        }
        let tree = objects.edit(scope.tree, &edits)?.expect_tree();
        Ok((scope, tree))
    }
}

/// How a file on disk compares with the file that the worker started from.
enum FileContent {
    /// The file can keep this blob.
    Unchanged(Oid),
    /// The file needs a new blob, which is made with this conversion.
    Changed(Conversion),
}

/// Decides for each file of one scope whether it changed, and whether it may be stored.
struct FileValidator<'s, 'a> {
    scope: &'s Scope<'a>,
    /// The attributes that the worker started with.
    before: Attributes<'s>,
    /// The attributes as the worker left them.
    after: Attributes<'s>,
    /// The digests of filtered files as they were checked out. Comparing blobs would not do,
    /// because a filter need not produce the same blob twice.
    smudged: HashMap<RepoPath, Digest>,
    plaintexts: Plaintexts,
    changed_bytes: u64,
    validated: ValidatedContents,
}

impl<'s, 'a> FileValidator<'s, 'a> {
    fn new(scope: &'s Scope<'a>, files: &BTreeMap<RepoPath, FoundFile>) -> Result<Self> {
        let repository = &scope.repository;
        let mut validator = Self {
            scope,
            before: repository.attributes_of(scope.tree),
            after: Attributes::new(&repository.config, |file| scope.rule_file(file)),
            smudged: HashMap::new(),
            plaintexts: Plaintexts::default(),
            changed_bytes: 0,
            validated: HashMap::new(),
        };
        // The worker may have copied from any encrypted file, not only from the files that it
        // wrote.
        let originals = if repository.can_decrypt() && !files.is_empty() {
            repository.objects.leaves(scope.tree, &root())?
        } else {
            files
                .iter()
                .filter_map(|(path, file)| Some((path.clone(), file.old?)))
                .collect()
        };
        let mut needed = Vec::new();
        for (path, entry) in originals {
            if !entry.mode.is_file() {
                continue;
            }
            let conversion = validator.before.conversion(&path)?;
            let is_needed = match &conversion.filter {
                Some(filter) if filter.is_lfs() => false,
                Some(filter) if filter.encrypts() => true,
                _ => files.contains_key(&path),
            };
            if is_needed && conversion.needs_git() {
                needed.push((path, entry));
            }
        }
        validator.load_originals(needed)?;
        Ok(validator)
    }

    /// Checks `originals` out again, to learn what they contained when the worker started.
    fn load_originals(&mut self, originals: Vec<(RepoPath, TreeEntry)>) -> Result<()> {
        if originals.is_empty() {
            return Ok(());
        }
        let scratch = scratch_dir()?;
        let Scope {
            repository, tree, ..
        } = self.scope;
        for item in repository.write_leaves(*tree, originals, scratch.path(), None)? {
            let host_path = item.path.to_host_path(scratch.path());
            let content = fs::read(&host_path).with_path(&host_path)?;
            if item.conversion.encrypting_filter().is_some() {
                self.plaintexts.add(&item.path, &content);
            }
            self.smudged.insert(item.path, Digest::of(content));
        }
        Ok(())
    }

    fn validate(&mut self, path: &RepoPath, file: &FoundFile) -> CaptureResult<FileContent> {
        let scope = self.scope;
        if file.bytes > MAX_FILE_BYTES {
            return Err(scope.refuse(path, "is larger than the limit of 1 GiB for one file"));
        }
        let content = read(scope, path, file.mode)?;
        let digest = (!self.smudged.is_empty()).then(|| Digest::of(&content));
        let (before, mut after) = if file.mode.is_file() {
            self.conversions(path)?
        } else {
            Default::default()
        };
        if let Some(old) = file.old
            && old.mode.is_blob()
            && old.mode.is_file() == file.mode.is_file()
        {
            let (equals_blob, eol) = scope.repository.objects.with_content(old.id, |blob| {
                let equals_blob = *blob == content || *before.eol.smudge(blob) == content;
                (equals_blob, after.eol.replacing(blob))
            })?;
            let equals_smudged = digest.is_some() && self.smudged.get(path) == digest.as_ref();
            // If a file was given other attributes and then written again, the worker means it to
            // be stored with the new attributes.
            if (equals_blob || equals_smudged) && before == after {
                return Ok(FileContent::Unchanged(old.id));
            }
            after.eol = eol;
        }

        self.reject_secrets(path, &content, &after)?;
        self.changed_bytes += file.bytes;
        if self.changed_bytes > MAX_CHANGE_BYTES {
            return Err(scope.refuse(path, "takes the change past the limit of 4 GiB"));
        }
        self.require_encryption(path, file, &content, &after)?;
        if scope.is_worker_running {
            self.validated.insert(path.clone(), Digest::of(&content));
        }
        Ok(FileContent::Changed(after))
    }

    /// Fails if the file's path or content contains a secret.
    fn reject_secrets(
        &self,
        path: &RepoPath,
        content: &[u8],
        conversion: &Conversion,
    ) -> CaptureResult<()> {
        let scope = self.scope;
        let secrets = scope.request.secrets;
        reject_if_secret(secrets, scope, path, scope.full_path(path).as_bytes())?;
        let is_encrypted = conversion
            .encrypting_filter()
            .is_some_and(|filter| filter.is_installed);
        if is_encrypted && secrets.find(content).is_some() {
            // A secret that came from an encrypted file may stay in an encrypted file.
            // `convert_with_git` checks that the filter really did hide it.
            let others = secrets.without(|value| self.plaintexts.contains(value));
            reject_if_secret(&others, scope, path, content)
        } else {
            reject_if_secret(secrets, scope, path, content)
        }
    }

    /// Fails if the file should be encrypted and cannot be, or would store the content of an
    /// encrypted file unencrypted.
    fn require_encryption(
        &self,
        path: &RepoPath,
        file: &FoundFile,
        content: &[u8],
        conversion: &Conversion,
    ) -> CaptureResult<()> {
        let reason = match conversion.encrypting_filter() {
            Some(filter) if !filter.is_installed => format!(
                "must be encrypted by the filter {}, which is locked or not set up in this clone",
                filter.name
            ),
            None if let Some(original) = self.encrypted_original(content, file)? => format!(
                "holds a copy of the encrypted file {original} or of a line of it, and would not \
                 be encrypted"
            ),
            _ => return Ok(()),
        };
        Err(self.scope.refuse(path, reason))
    }

    /// Returns the encrypted file that `content` equals, or from which it has gained a line that no
    /// unencrypted file has.
    fn encrypted_original(&self, content: &[u8], file: &FoundFile) -> Result<Option<&RepoPath>> {
        if self.plaintexts.is_empty() {
            return Ok(None);
        }
        if let Some(original) = self.plaintexts.equal_to(content) {
            return Ok(Some(original));
        }
        let repository = &self.scope.repository;
        let old = file.old.filter(|old| old.mode.is_file());
        let before = repository.objects.read_or_empty(old)?;
        let copied = self.plaintexts.copied_lines(content, &before);
        let lines: Vec<_> = copied.iter().map(|(line, _)| *line).collect();
        let is_public = repository.tree_contains_strings(self.scope.tree, &lines)?;
        let first_private = is_public.iter().position(|is_public| !is_public);
        Ok(first_private.map(|index| copied[index].1))
    }

    /// Returns how a file was converted when it was checked out, and how it is converted for
    /// storing.
    ///
    /// A worker may add a filter, but may remove only the LFS filter, because any other filter
    /// might be one that encrypts.
    fn conversions(&mut self, path: &RepoPath) -> Result<(Conversion, Conversion)> {
        let before = self.before.conversion(path)?;
        let must_keep_filter = before
            .filter
            .as_ref()
            .is_some_and(|filter| !filter.is_lfs());
        let requested = self.after.conversion(path)?;
        let starts_encrypting =
            before.encrypting_filter().is_none() && requested.encrypting_filter().is_some();
        let after = if must_keep_filter && !starts_encrypting {
            before.clone()
        } else {
            requested
        };
        Ok((before, after))
    }
}

/// Reads a file's content, or a symlink's target.
fn read(scope: &Scope<'_>, path: &RepoPath, mode: Mode) -> CaptureResult<Vec<u8>> {
    let host_path = scope.host_path(path);
    let content = match mode {
        _ if scope.is_worker_running => read_beneath(
            scope.request.dir,
            &scope.full_path(path),
            mode,
            MAX_FILE_BYTES,
        ),
        Mode::Symlink => fs::read_link(host_path).map(|target| target.into_os_string().into_vec()),
        _ => fs::read(host_path),
    };
    scope.check_read(path, content)
}

/// Reads a file that has been validated, and fails if it has changed since.
fn read_again(
    scope: &Scope<'_>,
    path: &RepoPath,
    mode: Mode,
    validated: &ValidatedContents,
) -> CaptureResult<Vec<u8>> {
    let content = read(scope, path, mode)?;
    match validated.get(path) {
        Some(digest) if *digest != Digest::of(&content) => {
            Err(scope.refuse(path, CHANGED_WHILE_READ))
        }
        _ => Ok(content),
    }
}

fn reject_if_secret(
    secrets: &Secrets,
    scope: &Scope<'_>,
    path: &RepoPath,
    bytes: &[u8],
) -> CaptureResult<()> {
    match secrets.find(bytes) {
        Some(name) => Err(CaptureAbort::Secret {
            name: name.to_owned(),
            path: scope.full_path(path),
        }),
        None => Ok(()),
    }
}

/// Returns the blob that git would store for each file, after searching the blobs for secrets.
fn convert_with_git(
    scope: &Scope<'_>,
    conversion: &Conversion,
    files: &[(RepoPath, Mode)],
    validated: &ValidatedContents,
) -> CaptureResult<Vec<Vec<u8>>> {
    let paths: Vec<_> = files.iter().map(|(path, _)| path).collect();
    // The conversion would follow a symlink that a running worker has put in a file's place.
    let copies = scope.is_worker_running.then(scratch_dir).transpose()?;
    let top = match &copies {
        None => scope.host_path(&root()),
        Some(copies) => {
            for (path, mode) in files {
                let copy = path.to_host_path(copies.path());
                create_parent(&copy)?;
                fs::write(&copy, read_again(scope, path, *mode, validated)?).with_path(&copy)?;
            }
            copies.path().to_owned()
        }
    };
    let blobs = match scope.repository.clean(conversion, &paths, &top) {
        Ok(blobs) => blobs,
        // A full disk says nothing about the files, so it must not be reported as their fault.
        Err(error) if error.is_disk_full() => return Err(error.into()),
        Err(GitError::Command { stderr, .. }) => {
            // Only git's message says which of the files failed.
            let failed = paths
                .iter()
                .rfind(|path| stderr.contains(&*path.to_text()))
                .unwrap_or(&paths[0]);
            let reason = format!("could not be converted for storing: {stderr}");
            return Err(scope.refuse(failed, reason));
        }
        Err(error) => return Err(error.into()),
    };
    // A secret in a UTF-16 file can be recognized only after the conversion.
    for (path, blob) in paths.iter().zip(&blobs) {
        reject_if_secret(scope.request.secrets, scope, path, blob)?;
    }
    Ok(blobs)
}
