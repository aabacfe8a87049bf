//! Stores a run's evidence, and decides which execution of a check counts.

use std::collections::{HashMap, HashSet};

use super::{CheckOverlap, CheckStatus, Evidence, Sample};
use crate::{CheckId, Digest};

/// All the evidence of a run, by input hash.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CheckCache {
    by_input_hash: HashMap<Digest, Executions>,
    /// The checks that have two samples which disagree about the same inputs.
    flaky: HashSet<CheckId>,
    /// The checks that have both passed and failed on the same inputs, even if a retry made up for
    /// the failure.
    ever_flaky: HashSet<CheckId>,
}

/// The executions of one check on the same inputs.
#[derive(Debug, Clone, PartialEq)]
struct Executions {
    check: CheckId,
    /// The execution that decided each sample.
    samples: Vec<Evidence>,
    /// The red executions that have counted toward the next sample.
    red_tries: u32,
}

impl CheckCache {
    /// Adds an execution. A sample is decided by its first execution that is not red, or by its
    /// last retry. A red execution that another check may have disturbed does not count at all.
    pub fn add(&mut self, evidence: Evidence, retries: u32) {
        let executions = self
            .by_input_hash
            .entry(evidence.input_hash)
            .or_insert_with(|| Executions {
                check: evidence.check.clone(),
                samples: Vec::new(),
                red_tries: 0,
            });
        let is_red = evidence.status() == CheckStatus::Red;
        if is_red && evidence.concurrency == CheckOverlap::Overlapped {
            return;
        }
        if is_red && executions.red_tries < retries {
            executions.red_tries += 1;
            return;
        }
        let disagrees = |earlier: &Evidence| {
            earlier.status() != evidence.status()
                || earlier.status_against_base() != evidence.status_against_base()
        };
        let has_disagreement = executions.samples.iter().any(disagrees);
        // Tests that are unsteady on their own say nothing against the whole check.
        let is_whole = evidence.only.is_empty();
        if is_whole && has_disagreement {
            self.flaky.insert(evidence.check.clone());
        }
        if is_whole && (has_disagreement || (!is_red && executions.red_tries > 0)) {
            self.ever_flaky.insert(evidence.check.clone());
        }
        executions.red_tries = 0;
        executions.samples.push(evidence);
    }

    /// Returns `None` while the check still has to be executed for this sample.
    pub fn get(&self, input_hash: &Digest, sample: Sample) -> Option<&Evidence> {
        self.by_input_hash
            .get(input_hash)?
            .samples
            .get(sample as usize)
    }

    /// Returns whether a check has been executed with this input hash.
    pub fn has_any(&self, input_hash: &Digest) -> bool {
        self.by_input_hash.contains_key(input_hash)
    }

    /// Returns whether two samples on the same inputs have disagreed. Nobody is blamed for such a
    /// check.
    pub fn is_flaky(&self, check: &CheckId) -> bool {
        self.flaky.contains(check)
    }

    /// Returns whether the check has both passed and failed on the same inputs at any time in the
    /// run.
    pub fn was_ever_flaky(&self, check: &CheckId) -> bool {
        self.ever_flaky.contains(check)
    }

    /// Returns every execution that has decided a sample, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = &Evidence> {
        let executions = self.by_input_hash.values();
        executions.flat_map(|executions| &executions.samples)
    }

    /// Drops a check's evidence, so that the check is executed again wherever it is needed.
    pub fn forget(&mut self, check: &CheckId) {
        self.by_input_hash
            .retain(|_, executions| executions.check != *check);
        self.flaky.remove(check);
    }
}
