//! The `[[criteria]]` of a plan: statements that each need evidence about the final tree.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::layers::SettingsLayer;
use super::toml_file::{CriterionTable, Text};
use super::{Plan, SettingsError, SettingsFile, SettingsOrigin};
use crate::{CheckId, PackageId, text};

/// Every prompt lists all criteria, so their number and their length are limited.
const MAX_CRITERIA: usize = 100;
const MAX_TEXT_BYTES: usize = 2000;

/// A statement that has to be true of the result. It cannot change once the run has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Criterion {
    /// The name by which the report and the judge refer to the criterion.
    pub id: String,
    /// The statement, on one line.
    pub text: String,
    /// The checks that give the evidence. If there are none, the judge gives it. The id of a
    /// `[[packages]]` table stands for the `check` of that package, or of each of its items.
    pub checks: Vec<CheckId>,
}

/// Where the evidence for a criterion can come from in the run's current plan.
#[derive(Debug, Default)]
pub(crate) struct EvidenceSources<'a> {
    /// The criterion's checks that the plan still has.
    pub checks: Vec<&'a CheckId>,
    /// The dropped packages whose own check the criterion names.
    pub dropped: Vec<&'a PackageId>,
}

impl EvidenceSources<'_> {
    /// Returns whether the checks alone cannot show that the criterion is met.
    pub fn needs_judge(&self) -> bool {
        self.checks.is_empty() || !self.dropped.is_empty()
    }
}

impl Plan {
    /// Resolves the names in a criterion's `checks`.
    pub(crate) fn evidence_sources(&self, criterion: &Criterion) -> EvidenceSources<'_> {
        let mut sources = EvidenceSources::default();
        for name in &criterion.checks {
            if let Some((id, _)) = self.checks.get_key_value(name) {
                sources.checks.push(id);
                continue;
            }
            for (id, package) in &self.packages {
                let table = package.item.as_ref().map_or(id, |item| &item.group);
                if table.as_str() != name.as_str() {
                    continue;
                }
                let is_own = |check: &&CheckId| self.checks[*check].owner.as_ref() == Some(id);
                match package.checks.iter().find(is_own) {
                    Some(check) => sources.checks.push(check),
                    None => sources.dropped.push(id),
                }
            }
        }
        sources
    }

    /// Returns the criteria that only the judge can show to be met.
    pub fn criteria_for_judge(&self) -> impl Iterator<Item = &Criterion> {
        let criteria = self.criteria.iter();
        criteria.filter(|criterion| self.evidence_sources(criterion).needs_judge())
    }

    /// Returns the packages whose own check a criterion needs.
    pub(crate) fn check_owners(&self, criterion: &Criterion) -> impl Iterator<Item = &PackageId> {
        let checks = self.evidence_sources(criterion).checks.into_iter();
        checks.filter_map(|check| self.checks[check].owner.as_ref())
    }

    /// Warns about each criterion that would lose its evidence if an optional package were dropped.
    pub(super) fn criteria_warnings(&self) -> Vec<String> {
        if self.judge().is_some() {
            return Vec::new();
        }
        let warning = |criterion: &Criterion| {
            let owners = self.check_owners(criterion);
            let optional = text::list(owners.filter(|id| self.packages[*id].optional), 3);
            (!optional.is_empty()).then(|| {
                format!(
                    "criterion {} needs the check of an optional package ({optional}), and there \
                     is no judge. If such a package is dropped, the run cannot be verified",
                    criterion.id
                )
            })
        };
        self.criteria.iter().filter_map(warning).collect()
    }
}

impl SettingsLayer {
    /// Adds this file's criteria to the plan. A file may repeat a criterion of a lower layer, and
    /// can neither change nor remove it.
    pub(super) fn add_criteria(&self, plan: &mut Plan) -> Result<(), SettingsError> {
        let source = &self.source;
        let mut ids = IndexSet::new();
        for table in &self.file.criteria {
            let refuse = |cause: String, fix| Err(source.refuse(table.id.span(), cause, fix));
            let criterion = source.criterion(table)?;
            let id = table.id.get_ref();
            if !ids.insert(id) {
                let cause = format!("two criteria have the id {id:?}");
                return refuse(cause, "give each its own");
            }
            match plan.criteria.iter().find(|lower| lower.id == *id) {
                Some(lower) if *lower == criterion => {}
                Some(_) => {
                    let cause = format!(
                        "the criterion {id:?} is already defined in ropewalk.toml, the bundle or \
                         the plan"
                    );
                    return refuse(cause, "it cannot be redefined; give this one another id");
                }
                None if plan.criteria.len() == MAX_CRITERIA => {
                    let cause = format!("the plan has more than {MAX_CRITERIA} criteria");
                    return refuse(cause, "combine some of them, or split the plan");
                }
                None => plan.criteria.push(criterion),
            }
        }
        Ok(())
    }

    /// Refuses a criterion that names a check which the plan lacks. Call this once the packages
    /// have added their own checks, and before `each` is expanded.
    pub(super) fn refuse_unknown_criterion_checks(&self, plan: &Plan) -> Result<(), SettingsError> {
        let is_unknown = |name: &&Text| !plan.checks.contains_key(name.get_ref().as_str());
        for table in &self.file.criteria {
            let Some(name) = table.checks.iter().find(is_unknown) else {
                continue;
            };
            let cause = format!(
                "criterion {:?} lists the check {:?}, which is not in the plan",
                table.id.get_ref(),
                name.get_ref()
            );
            let is_for_agent = self.source.origin == SettingsOrigin::Agent;
            let known = plan.checks.iter();
            let known = known.filter(|(_, check)| !(is_for_agent && check.hidden));
            let known = known.map(|(id, _)| id.as_str());
            return Err(self.source.refuse_unknown(name, cause, known));
        }
        Ok(())
    }

    /// Refuses a criterion of this file that has no check, if the plan has no judge either. A run
    /// of such a plan could never be verified.
    pub(super) fn refuse_criteria_without_evidence(
        &self,
        plan: &Plan,
    ) -> Result<(), SettingsError> {
        if plan.judge().is_some() {
            return Ok(());
        }
        for criterion in plan.criteria_for_judge() {
            let mut ids = self.file.criteria.iter().map(|table| &table.id);
            let Some(id) = ids.find(|id| *id.get_ref() == criterion.id) else {
                continue;
            };
            let problem = if criterion.checks.is_empty() {
                "lists no check"
            } else {
                "lists only the check of an `each` that matches nothing"
            };
            let cause = format!(
                "criterion {:?} {problem} and there is no judge, so it can get no evidence and \
                 the run could never be verified",
                criterion.id
            );
            let fix = match self.source.origin {
                SettingsOrigin::Agent => "list a check in its `checks`, or remove it",
                _ => "list a check in its `checks`, or name an agent in `judge`",
            };
            return Err(self.source.refuse(id.span(), cause, fix));
        }
        Ok(())
    }
}

impl SettingsFile {
    fn criterion(&self, table: &CriterionTable) -> Result<Criterion, SettingsError> {
        let id = self.id(&table.id)?;
        let words: Vec<&str> = table.text.get_ref().split_whitespace().collect();
        let text = words.join(" ");
        let problem = match &text {
            text if text.is_empty() => Some("is empty"),
            text if text.contains(char::is_control) => Some("holds a control character"),
            text if text.len() > MAX_TEXT_BYTES => Some("is longer than 2,000 bytes"),
            _ => None,
        };
        if let Some(problem) = problem {
            let cause = format!("the text of criterion {id:?} {problem}");
            let fix = "say in a sentence or two what must be true of the result";
            return Err(self.refuse(table.text.span(), cause, fix));
        }
        let checks: IndexSet<&str> = table.checks.iter().map(|name| &**name.get_ref()).collect();
        Ok(Criterion {
            id: id.to_owned(),
            text,
            checks: checks.into_iter().map(CheckId::from).collect(),
        })
    }
}
