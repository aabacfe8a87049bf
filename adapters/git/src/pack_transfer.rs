//! Exports and imports commits as packs, so that a run can continue on another machine.

use std::fs;

use ropewalk_types::CommitId;

use crate::Repository;
use crate::error::{GitError, IoResultExt, Result};
use crate::fs_util::scratch_dir;

/// Each LFS object comes before git's pack. It is written as this tag, its length in eight bytes and
/// its content.
const LFS_TAG: &[u8] = b"LFS ";

impl Repository {
    /// Returns a thin pack of the objects that `commit` has and `base` lacks, together with their
    /// LFS content. `commit` must have been flushed.
    pub fn pack_since(&self, commit: &CommitId, base: &CommitId) -> Result<Vec<u8>> {
        let mut pack = Vec::new();
        for content in self.lfs_objects_since(commit, base)? {
            pack.extend(LFS_TAG);
            pack.extend((content.len() as u64).to_be_bytes());
            pack.extend(content);
        }
        let git = self.git().input(format!("{commit}\n^{base}\n"));
        pack.extend(git.run(&["pack-objects", "--quiet", "--revs", "--thin", "--stdout"])?);
        Ok(pack)
    }

    /// Imports a pack from [`Self::pack_since`], and flushes. The repository must already have the
    /// pack's base.
    pub fn unpack(&self, mut pack: Vec<u8>) -> Result<()> {
        let lfs_bytes = pack.len() - self.unpack_lfs_objects(&pack)?.len();
        pack.drain(..lfs_bytes);
        // Git indexes the pack outside the repository, where nothing can prune its objects before a
        // ref reaches them.
        let scratch = scratch_dir()?;
        let packs = scratch.path().join("pack");
        fs::create_dir(&packs).with_path(&packs)?;
        let git = self.git_writing_to(scratch.path()).input(pack);
        git.run(&["index-pack", "--stdin", "--fix-thin"])?;
        self.objects.add_all_from(scratch.path())?;
        self.flush()
    }

    /// Stores the LFS objects at the start of `pack`, and returns what follows them.
    fn unpack_lfs_objects<'a>(&self, mut pack: &'a [u8]) -> Result<&'a [u8]> {
        while let Some(record) = pack.strip_prefix(LFS_TAG) {
            let split = record.split_first_chunk().and_then(|(length, rest)| {
                rest.split_at_checked(usize::try_from(u64::from_be_bytes(*length)).ok()?)
            });
            let (content, rest) =
                split.ok_or_else(|| GitError::Corrupt("a stored LFS object".to_owned()))?;
            self.add_lfs_object(content)?;
            pack = rest;
        }
        Ok(pack)
    }
}
