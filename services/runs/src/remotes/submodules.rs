//! Fetches the submodules of a run on a remote, as far as the policy allows.

use std::collections::BTreeMap;

use ropewalk_actors::Error;
use ropewalk_git::{Repository, Submodule};
use ropewalk_store::{QueuePolicy, Store};
use ropewalk_topology::{CommitId, Tenant};

use super::{check_lfs_server, clone_dir, urls, validate_url};

/// The most submodules that one run may have, nested ones included.
const MAX_SUBMODULES: usize = 1000;
const MAX_NESTING: usize = 20;

/// Fetches submodules on behalf of one tenant.
pub(crate) struct SubmoduleFetcher<'a> {
    store: &'a Store,
    policy: &'a QueuePolicy,
    tenant: &'a Tenant,
    count: usize,
    /// Says of each submodule that was not fetched why its folder is empty.
    pub notices: Vec<String>,
}

impl<'a> SubmoduleFetcher<'a> {
    pub fn new(store: &'a Store, policy: &'a QueuePolicy, tenant: &'a Tenant) -> Self {
        Self {
            store,
            policy,
            tenant,
            count: 0,
            notices: Vec::new(),
        }
    }

    /// Returns a handle to the clone of `url` that can read the submodules of `commit`. This
    /// function blocks.
    ///
    /// Tenants share this machine's clones, so the policy is asked even if there is nothing to
    /// fetch.
    pub fn fetch(
        &mut self,
        clone: Repository,
        url: &str,
        commit: &CommitId,
    ) -> Result<Repository, Error> {
        self.fetch_below(&[], clone, url, commit)
    }

    /// `parents` has the path of each submodule that leads to `clone`.
    fn fetch_below(
        &mut self,
        parents: &[String],
        clone: Repository,
        parent_url: &str,
        commit: &CommitId,
    ) -> Result<Repository, Error> {
        let mut clones = BTreeMap::new();
        for Submodule { path, commit, url } in clone.submodules_at(commit)? {
            self.count += 1;
            if self.count > MAX_SUBMODULES || parents.len() == MAX_NESTING {
                return Err(Error::refused(
                    format!(
                        "the repository has more than {MAX_SUBMODULES} submodules, or nests them \
                         more than {MAX_NESTING} deep"
                    ),
                    "submit a checkout that has those that you need",
                ));
            }
            let paths = [parents, &[path.to_string()]].concat();
            let url = urls::resolve(parent_url, &url);
            if let Some(reason) = self.reason_to_skip(&url) {
                let path = paths.join("/");
                let notice = format!("the submodule {path} is an empty folder, because {reason}");
                self.notices.push(notice);
                continue;
            }
            // A run on this URL keeps its commits in another clone, where no submodule can pin them.
            let dir = clone_dir(self.store, &format!("submodule {url}"));
            let inner = Repository::open_or_clone(&url, &dir)?;
            inner.fetch_pinned_commit(&url, &commit)?;
            check_lfs_server(&inner, &url, &commit)?;
            clones.insert(path, self.fetch_below(&paths, inner, &url, &commit)?);
        }
        Ok(clone.with_submodules(clones))
    }

    fn reason_to_skip(&self, url: &str) -> Option<String> {
        if let Err(error) = validate_url(url) {
            return Some(error.to_string());
        }
        let decision = self
            .policy
            .check_submodule(self.tenant, url, urls::is_on_server(url));
        let violation = decision.err()?;
        Some(format!("{violation}; see `{}`", violation.key))
    }
}
