//! The end of a run: the merge gate closes, the verdict is given and the branch is published.

use super::Run;
use super::error::{TransitionError, require};
use crate::merge::MergedResult;
use crate::{
    Assessment, Check, CheckId, CheckStatus, Digest, Evaluation, Evidence, Expect, Judgement,
    ReviewOpinion, Sample, Snapshot, Verdict,
};

/// What has happened since the merge gate closed. The fields are filled in this order.
#[derive(Debug, Clone)]
pub(crate) struct Closing {
    pub merged: Option<MergedResult>,
    /// The environment in which the gate ran its checks.
    pub environment: Digest,
    pub evaluation: Option<Evaluation>,
    pub branch: Option<String>,
    pub finished: bool,
}

impl Run {
    /// Returns the merged work of the packages that passed, once the gate has closed. If its
    /// commits have been signed, this is the signed copy.
    pub fn merged(&self) -> Option<&MergedResult> {
        self.closing.as_ref()?.merged.as_ref()
    }

    /// Returns whether the merge gate has closed, so that only the verdict is left to give.
    pub fn is_gate_closed(&self) -> bool {
        self.closing.is_some()
    }

    /// Returns the evaluator's result, which is recorded shortly before the run finishes.
    pub fn evaluation(&self) -> Option<&Evaluation> {
        self.closing.as_ref()?.evaluation.as_ref()
    }

    /// Returns the branch that the run has created, or has set out to create.
    pub fn branch(&self) -> Option<&str> {
        self.closing.as_ref()?.branch.as_deref()
    }

    /// Returns the verdict, or `None` while the run is unfinished.
    pub fn verdict(&self) -> Option<Verdict> {
        let closing = self.closing.as_ref().filter(|closing| closing.finished)?;
        Some(closing.evaluation.as_ref()?.verdict)
    }

    /// Returns a check's result on the merged work, once the gate has closed.
    pub(crate) fn evidence_on_result(&self, id: &CheckId) -> Option<&Evidence> {
        let environment = self.closing.as_ref()?.environment;
        let tree = &self.merged()?.result.tree;
        let input_hash = Evidence::hash_inputs(tree, environment, id, self.plan().checks.get(id)?);
        self.evidence.get(&input_hash, Sample::First)
    }

    pub(super) fn close_gate(
        &mut self,
        merged: Option<&MergedResult>,
    ) -> Result<(), TransitionError> {
        self.require_no_worker_running()?;
        let is_complete = match merged {
            Some(merged) => merged.packages == self.passed(),
            // A run can be cancelled even if its repository is gone, and then nothing is merged.
            None => self.passed().is_empty() || self.is_cancelled(),
        };
        require(is_complete, TransitionError::WrongMerge)?;
        let epoch = self.epoch.ok_or(TransitionError::RunNotStarted)?;
        if let Some((merged, opinion)) = merged.zip(self.standing_opinion().cloned()) {
            self.judgements
                .insert(merged.result.tree.clone(), opinion.into());
        }
        self.closing = Some(Closing {
            merged: merged.cloned(),
            environment: epoch.environment,
            evaluation: None,
            branch: None,
            finished: false,
        });
        Ok(())
    }

    /// Returns the judge's opinion of an earlier run's result, if this run merges exactly the same
    /// changes. A criterion needs evidence about this very tree, so that opinion cannot serve it.
    fn standing_opinion(&self) -> Option<&ReviewOpinion> {
        let earlier = self.derivation()?;
        let stands = self.is_clean_rebase()
            && self.dropped() == earlier.dropped
            && self.plan().criteria_for_judge().next().is_none();
        earlier.judgement.as_ref().filter(|_| stands)
    }

    pub(super) fn add_judgement(&mut self, judgement: &Judgement) -> Result<(), TransitionError> {
        require(self.evaluation().is_none(), TransitionError::VerdictGiven)?;
        let merged = self.merged().ok_or(TransitionError::NothingToJudge)?;
        let tree = merged.result.tree.clone();
        require(
            !self.judgements.contains_key(&tree),
            TransitionError::NothingToJudge,
        )?;
        self.judgements.insert(tree, judgement.clone());
        Ok(())
    }

    pub(super) fn add_evaluation(
        &mut self,
        evaluation: &Evaluation,
    ) -> Result<(), TransitionError> {
        require(self.evaluation().is_none(), TransitionError::VerdictGiven)?;
        if evaluation.verdict == Verdict::Verified {
            require(
                self.supports_verification(),
                TransitionError::UnsupportedVerdict,
            )?;
        }
        self.closing_mut()?.evaluation = Some(evaluation.clone());
        Ok(())
    }

    pub(super) fn start_publishing(
        &mut self,
        branch: &str,
        signed: Option<&Snapshot>,
    ) -> Result<(), TransitionError> {
        require(
            self.needs_branch() && self.branch().is_none(),
            TransitionError::BranchMismatch,
        )?;
        let closing = self.closing_mut()?;
        if let Some((merged, signed)) = closing.merged.as_mut().zip(signed) {
            require(
                signed.tree == merged.result.tree,
                TransitionError::WrongMerge,
            )?;
            merged.result = signed.clone();
        }
        closing.branch = Some(branch.to_owned());
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<(), TransitionError> {
        require(self.evaluation().is_some(), TransitionError::WrongRole)?;
        require(
            self.needs_branch() == self.branch().is_some(),
            TransitionError::BranchMismatch,
        )?;
        self.closing_mut()?.finished = true;
        self.close_ended_sample();
        self.settle_open_calls();
        Ok(())
    }

    /// Returns whether the evaluator has verified the run, even if the run has not finished yet.
    pub(super) fn is_verified(&self) -> bool {
        self.evaluation()
            .is_some_and(|evaluation| evaluation.verdict == Verdict::Verified)
    }

    fn needs_branch(&self) -> bool {
        self.is_verified() && self.trial().is_none()
    }

    fn closing_mut(&mut self) -> Result<&mut Closing, TransitionError> {
        self.closing.as_mut().ok_or(TransitionError::GateOpen)
    }

    /// Returns whether the log has the evidence without which no run can have been verified. The
    /// evaluator demands more, but its gates may change and so are not applied to a stored log.
    fn supports_verification(&self) -> bool {
        let plan = self.plan();
        let judgement = self.judgement();
        let is_accepted = judgement.is_some_and(|judgement| judgement.opinion.accepts);
        let is_met = |criterion| {
            let answer = judgement.and_then(|judgement| judgement.answer_for(criterion));
            answer.is_some_and(|answer| answer.status == Assessment::Pass)
        };
        self.is_green()
            && (is_accepted || plan.judge().is_none())
            && plan.criteria_for_judge().all(is_met)
    }

    /// Returns whether every package has passed or is dropped, and every check is green on the
    /// merged work.
    pub(super) fn is_green(&self) -> bool {
        let Some(Closing {
            merged: Some(merged),
            environment,
            ..
        }) = &self.closing
        else {
            return false;
        };
        let has_evidence = |(id, check): (&CheckId, &Check)| {
            let evidence_on = |tree| {
                let input_hash = Evidence::hash_inputs(tree, *environment, id, check);
                self.evidence.get(&input_hash, Sample::First)
            };
            let is_green = evidence_on(&merged.result.tree)
                .is_some_and(|evidence| evidence.status() == CheckStatus::Green);
            let ran_without_fix = merged.before.get(id).and_then(evidence_on).is_some();
            let ran_at_base = evidence_on(&self.base().tree).is_some();
            is_green
                && (ran_without_fix || check.expect != Expect::FailToPass)
                && (ran_at_base || check.junit.is_none())
        };
        let checks = &self.plan().checks;
        self.packages
            .iter()
            .all(|state| state.has_passed() || state.is_dropped())
            && !checks.is_empty()
            && checks.iter().all(has_evidence)
    }
}
