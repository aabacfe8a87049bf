//! Looks up a run's evidence by its inputs, and decides which evidence other runs may share.

use super::Run;
use crate::{CheckId, Digest, Evidence, Isolation, Sample, TreeId};

impl Run {
    /// Returns the input hash that a check would have on `tree` in the current environment. Returns
    /// `None` until the run has started, and for an unknown check.
    pub fn input_hash(&self, check: &CheckId, tree: &TreeId) -> Option<Digest> {
        self.input_hash_for(check, &[], tree)
    }

    /// Like [`Self::input_hash`], for the check's `only` command if `only` names any tests. That
    /// gives another hash, so such a result can never stand in for that of the whole check.
    pub fn input_hash_for(&self, id: &CheckId, only: &[String], tree: &TreeId) -> Option<Digest> {
        let check = self.plan().checks.get(id)?;
        let whole = Evidence::hash_inputs(tree, self.epoch?.environment, id, check);
        if only.is_empty() {
            return Some(whole);
        }
        let command = Digest::of(check.only.as_ref()?);
        Some(Digest::of_parts([whole, command, Digest::of_parts(only)]))
    }

    /// Returns whether a check has been executed with this input hash, so that another execution
    /// would be a repeat.
    pub fn has_executed(&self, input_hash: &Digest) -> bool {
        let advisory = &self.advisory_evidence;
        let awaits_advisory_repeat =
            advisory.has_any(input_hash) && advisory.get(input_hash, Sample::First).is_none();
        self.evidence.has_any(input_hash) || awaits_advisory_repeat
    }

    /// Returns the execution that decides a sample, or `None` while the check still has to be
    /// executed for that sample.
    pub fn evidence(&self, check: &CheckId, tree: &TreeId, sample: Sample) -> Option<&Evidence> {
        self.evidence_with_hash(&self.input_hash(check, tree)?, sample)
    }

    /// Returns the result to show an agent that asks for a check on `tree`. That is the run's own
    /// evidence if there is any, or else the result of an earlier `run_check`.
    pub fn evidence_for_agent(&self, check: &CheckId, tree: &TreeId) -> Option<&Evidence> {
        let input_hash = self.input_hash(check, tree)?;
        let own = self.evidence.get(&input_hash, Sample::First);
        own.or_else(|| self.advisory_evidence.get(&input_hash, Sample::First))
    }

    /// Like [`Self::evidence`], for inputs that have been hashed already.
    pub fn evidence_with_hash(&self, input_hash: &Digest, sample: Sample) -> Option<&Evidence> {
        self.evidence.get(input_hash, sample)
    }

    /// Returns whether a check's result on `tree` may be taken from an earlier run, or be offered
    /// to a later one. That is so only at the base, and only if the check cannot reach a network.
    ///
    /// A new test is left out, because its result without the fix is part of the proof. So is a
    /// trial, which must not be faster for coming after another.
    pub fn may_share_evidence(&self, id: &CheckId, tree: &TreeId) -> bool {
        let check = &self.plan().checks[id];
        *tree == self.base().tree
            && self.trial().is_none()
            && self.isolation.is_some_and(|tier| tier != Isolation::None)
            && !self.plan().uses_network(check)
            && !check.is_new_test()
    }
}
