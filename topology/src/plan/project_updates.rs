//! Updates a plan when the project's settings under it have changed.

use super::{Check, Plan};

impl Plan {
    /// Takes over what has changed from the project's `old` settings to its `new` ones: the setup,
    /// and the checks that were added or edited. What the plan had overridden stays as it is.
    ///
    /// The plan never gains a grant in this way, and never loses a check.
    pub fn follow_project(&mut self, old: &Self, new: &Self) {
        if self.worktree.setup == old.worktree.setup {
            self.worktree.setup.clone_from(&new.worktree.setup);
        }
        for (id, check) in &new.checks {
            let own = self.checks.get(id);
            if own != old.checks.get(id) || own == Some(check) {
                continue;
            }
            let granted = own.cloned().unwrap_or_default();
            let check = Check {
                sandbox: granted.sandbox,
                services: granted.services,
                ..check.clone()
            };
            self.checks.insert(id.clone(), check);
        }
    }
}
