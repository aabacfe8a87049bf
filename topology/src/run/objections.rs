//! Sends the judge's objection back to the packages that it is about.
//!
//! Those packages are retried exactly like the culprits of a red check. The judge's opinion of a
//! tree is final, so a retry that gives the same tree meets the same objection.

use std::collections::HashSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::error::{TransitionError, require};
use super::{PackageState, Run};
use crate::merge::RejectedPackage;
use crate::{CommitId, Failure, FailureReason, Judgement, PackageId, text};

/// An objection that names no package goes to all of them, unless there are more than this many.
/// Redoing a whole migration for one vague sentence would waste the budget.
const MAX_UNNAMED_PACKAGES: usize = 20;
const QUOTES: [char; 3] = ['`', '"', '\''];

/// An objection of the judge that was sent back.
#[derive(Debug, Clone)]
pub(crate) struct Objection {
    /// The packages that got the objection.
    pub packages: Vec<PackageId>,
    /// The merged work that the judge rejected.
    pub commit: CommitId,
    /// What the judge objects to.
    pub text: Arc<str>,
}

/// The packages that an objection is about.
struct Addressees {
    packages: FixedBitSet,
    /// Whether the judge singled these packages out.
    are_named: bool,
}

impl Run {
    /// Returns the judge's opinion of the merged work, once the gate has closed.
    pub(crate) fn judgement(&self) -> Option<&Judgement> {
        self.judgements.get(&self.merged()?.result.tree)
    }

    /// Returns the last objection that was sent back to this package.
    pub(crate) fn objection_to(&self, package: &PackageId) -> Option<&str> {
        let mut objections = self.objections.iter();
        let last = objections.rfind(|objection| objection.packages.contains(package));
        last.map(|objection| &*objection.text)
    }

    /// Returns the packages that have to be sent back now for the judge's objection. If there are
    /// none, the objection fails the run, and the work that has passed stays as it is.
    pub(super) fn packages_rejected_by_judge(&self) -> Vec<RejectedPackage> {
        let Some(judgement) = self.open_objection() else {
            return Vec::new();
        };
        if self.evaluation().is_some() || self.is_out_of_budget() {
            return Vec::new();
        }
        let objection = judgement.objection();
        let detail = format!("the judge objects: {}", text::first_line(&objection, 200));
        let failure = Failure::new(FailureReason::JudgeRejected, detail, None);
        let addressees = self.addressees(judgement);
        // An optional package needs no attempt left, because the run can go on without it.
        let goes_back = |id: &PackageId| {
            self.package_state(id).attempts_used + 1 < self.limits.attempts
                || (addressees.are_named && self.is_dropped_if_it_fails(id))
        };
        let packages = self.ids(&addressees.packages).into_iter();
        packages
            .filter(goes_back)
            .map(|package| RejectedPackage::new(package, failure.clone()))
            .collect()
    }

    /// Returns whether the judge's objection could go back if the run's limits allowed that.
    pub fn has_objection_to_send_back(&self) -> bool {
        self.open_objection()
            .is_some_and(|judgement| !self.addressees(judgement).packages.is_clear())
    }

    /// Returns whether the judge has given its opinion of green work, and the run is still not
    /// verified. The judge has then rejected the work, or could not tell that a criterion is met.
    pub fn is_stopped_by_judge(&self) -> bool {
        self.verdict().is_some()
            && !self.is_verified()
            && self.judgement().is_some()
            && self.is_green()
            && self.result_awaiting_approval().is_none()
    }

    /// Reopens the run, and has the packages retried with the judge's objection in their prompts.
    pub(super) fn send_objection_back(
        &mut self,
        rejected: &[RejectedPackage],
    ) -> Result<(), TransitionError> {
        require(self.evaluation().is_none(), TransitionError::VerdictGiven)?;
        self.require_passed(rejected)?;
        let rejection = self.rejection().zip(self.merged());
        let (judgement, merged) = rejection.ok_or(TransitionError::NoObjection)?;
        let objection = Objection {
            packages: rejected.iter().map(|each| each.package.clone()).collect(),
            commit: merged.result.commit.clone(),
            text: judgement.objection().into(),
        };
        self.reopen()?;
        self.send_back(rejected);
        self.objections.push(objection);
        Ok(())
    }

    fn rejection(&self) -> Option<&Judgement> {
        self.judgement()
            .filter(|judgement| !judgement.opinion.accepts)
    }

    /// Returns the judge's rejection of the merged work, if nothing else is wrong with that work
    /// and the run can still start attempts.
    fn open_objection(&self) -> Option<&Judgement> {
        let can_be_called = !self.plan().topology.rules().has_manager || self.rounds_left() > 0;
        self.rejection()
            .filter(|_| self.stop_reason.is_none() && can_be_called && self.is_green())
    }

    /// Returns the packages that the judge names, or all packages if it names none. Packages that
    /// no agent may redo are left out.
    fn addressees(&self, judgement: &Judgement) -> Addressees {
        let named = self.named_packages(judgement);
        let are_named = named.is_some();
        let packages = named.unwrap_or_else(|| {
            // In a revision, the judge has already accepted the work of the other packages.
            let has_change = |state: &PackageState| state.has_passed() && state.has_own_change();
            let mut packages = self.packages_where(has_change);
            if packages.is_clear() {
                packages = self.packages_where(PackageState::has_passed);
            }
            if packages.count_ones(..) > MAX_UNNAMED_PACKAGES {
                packages.clear();
            }
            packages
        });
        let may_be_redone = |&index: &usize| {
            !self.packages[index].steering.is_user_change
                && !self.contains_fix_for(self.plan().id_at(index), self.graph.ancestors(index))
        };
        Addressees {
            packages: packages.ones().filter(may_be_redone).collect(),
            are_named,
        }
    }

    /// Finds the passed packages that the judge names. It tries the clearest way of naming a
    /// package first, because an id such as `a` or `tests` is also an ordinary word.
    fn named_packages(&self, judgement: &Judgement) -> Option<FixedBitSet> {
        let objection = judgement.objection();
        let mentions = Mentions::in_text(&objection);
        let listed: HashSet<&PackageId> = judgement.packages.iter().collect();
        let is_listed = |id: &PackageId| listed.contains(id);
        let is_identified = |id: &PackageId| {
            let mut changed = self.package_state(id).changed_paths();
            mentions.marked.contains(id.as_str())
                || changed.any(|changed| mentions.names_file(&changed.path.to_text()))
        };
        let is_mentioned = |id: &PackageId| mentions.words.contains(id.as_str());
        let passed = self.passed();
        let tests: [&dyn Fn(&PackageId) -> bool; 3] = [&is_listed, &is_identified, &is_mentioned];
        let mut found = tests
            .into_iter()
            .map(|is_named| self.index_set(passed.iter().filter(|id| is_named(id))));
        found.find(|packages| !packages.is_clear())
    }
}

/// The words of an objection that could name a package or a file.
struct Mentions<'a> {
    /// Every word, without the punctuation around it.
    words: HashSet<&'a str>,
    /// The words that are in quotes, or that follow the word "package".
    marked: HashSet<&'a str>,
}

impl<'a> Mentions<'a> {
    fn in_text(text: &'a str) -> Self {
        let mut words = HashSet::new();
        let mut marked = HashSet::new();
        let mut previous = "";
        for raw in text.split_whitespace() {
            let is_in_name = |c: char| c.is_alphanumeric() || "-_.:/@+".contains(c);
            let Some(word) = raw.split(|c| !is_in_name(c)).find(|part| !part.is_empty()) else {
                continue;
            };
            let word = word.trim_end_matches(['.', ':']).trim_start_matches("./");
            let is_quoted = QUOTES
                .iter()
                .any(|quote| raw.contains(&format!("{quote}{word}{quote}")));
            if is_quoted || previous.eq_ignore_ascii_case("package") {
                marked.insert(word);
            }
            // A file is often followed by a line number, as in `src/api.py:12`.
            let is_in_position = |c: char| c.is_ascii_digit() || c == '-';
            let file = word.split_once(':');
            let file = file.filter(|(_, position)| position.starts_with(is_in_position));
            words.extend([word].into_iter().chain(file.map(|(file, _)| file)));
            previous = word;
        }
        Self { words, marked }
    }

    /// Returns whether the text has the file's path or its name. A name that could be an ordinary
    /// word, such as `config`, counts only if it is marked.
    fn names_file(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        [path, name].into_iter().any(|text| {
            self.marked.contains(text) || (text.contains(['.', '/']) && self.words.contains(text))
        })
    }
}

impl PackageState {
    /// Returns whether the package has changed a file in this run.
    pub(crate) fn has_own_change(&self) -> bool {
        self.change.iter().any(|change| !change.paths.is_empty())
    }
}
