//! Lets the operator accept a result that exceeds the run's risk class.

use super::Run;
use super::error::{TransitionError, require};
use crate::{Assessment, EvaluatorGate, EvaluatorGateResult, TreeId};

impl Run {
    /// Returns the tree of a finished run's result, if an approval is all that it lacks.
    pub fn result_awaiting_approval(&self) -> Option<&TreeId> {
        self.unmet_risk_gate()?;
        Some(&self.merged()?.result.tree)
    }

    /// Describes each bound of the risk class that the result awaiting approval exceeds.
    pub fn exceeded_bounds(&self) -> Vec<&str> {
        let gate = self.unmet_risk_gate();
        let findings = gate.into_iter().flat_map(|gate| &gate.findings);
        findings.map(|finding| finding.text.as_str()).collect()
    }

    /// The risk gate is the last one, so it decides only if every other gate has passed.
    fn unmet_risk_gate(&self) -> Option<&EvaluatorGateResult> {
        if self.verdict().is_none() || !self.is_amendable() {
            return None;
        }
        let mut gates = self.evaluation()?.gates.iter();
        let deciding = gates.find(|result| result.status != Assessment::Pass)?;
        (deciding.gate == EvaluatorGate::Risk).then_some(deciding)
    }

    /// Returns whether the operator has accepted the merged work. An approval in an earlier run
    /// counts only if this run has exactly the same changes.
    pub(crate) fn is_risk_approved(&self) -> bool {
        let Some(tree) = self.merged().map(|merged| &merged.result.tree) else {
            return false;
        };
        let is_inherited = self.derivation().is_some_and(|earlier| {
            earlier.is_risk_approved
                && match &earlier.revision {
                    Some(revision) => revision.result.tree == *tree,
                    None => self.is_clean_rebase() && self.dropped() == earlier.dropped,
                }
        });
        is_inherited || self.approved_tree.as_ref() == Some(tree)
    }

    pub(super) fn approve_risk(&mut self, tree: &TreeId) -> Result<(), TransitionError> {
        require(
            self.result_awaiting_approval() == Some(tree),
            TransitionError::NothingToApprove,
        )?;
        // The approval gives a manager nothing new to decide.
        let manager = self.manager.clone();
        self.reopen()?;
        self.manager = manager;
        self.approved_tree = Some(tree.clone());
        Ok(())
    }
}
