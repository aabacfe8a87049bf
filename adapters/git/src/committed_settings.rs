//! Reads a committed file that has the syntax of git's configuration, such as `.gitmodules`.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use git2::Oid;
use ropewalk_types::RepoPath;

use crate::Repository;
use crate::error::Result;

impl Repository {
    /// Returns the last value of each key in a file at the top of `tree`. No `include` is followed.
    pub(crate) fn committed_settings(
        &self,
        tree: Oid,
        file: &str,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let text = self.objects.file(tree, &RepoPath::from_bytes(file))?;
        let text = text.unwrap_or_default();
        let mut settings = BTreeMap::new();
        // A worker may have written this file, so a syntax error must not fail the run.
        if let Ok(config) = git2::Config::create_from_str(&text.to_str_lossy()) {
            config.entries(None)?.for_each(|entry| {
                if entry.has_value()
                    && let Ok(key) = entry.name()
                {
                    settings.insert(key.to_owned(), entry.value_bytes().to_vec());
                }
            })?;
        }
        Ok(settings)
    }
}
