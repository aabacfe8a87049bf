//! Parses the judge's answer: its verdict, what it says about each criterion, and the packages that
//! it names.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::{Assessment, Criterion, PackageId, Plan, ReviewOpinion, text};

const MAX_REASON_BYTES: usize = 1000;
/// Models often put these Markdown and quotation marks around a keyword or an id.
const DECORATION: [char; 6] = [' ', '\t', '*', '`', '"', '\''];

/// What the judge says about one tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    /// Whether the judge accepts the work, and why. Failing a criterion rejects the work.
    pub opinion: ReviewOpinion,
    /// The judge's answers about criteria, in plan order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<CriterionAnswer>,
    /// The packages that the judge lists on its `PACKAGES` line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<PackageId>,
}

/// What the judge says about one criterion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CriterionAnswer {
    /// The criterion's id.
    pub id: String,
    /// Whether the judge finds that the criterion is met.
    pub status: Assessment,
    /// What the judge saw. It is empty if the judge gave only the status.
    pub reason: String,
}

/// Why the judge's answer cannot be used. The message is shown to the judge and to the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum JudgementError {
    /// The answer does not end with a verdict.
    #[error("its last line is not `VERDICT: accept` or `VERDICT: reject`")]
    NoVerdict,
    /// The judge accepts the work, but says nothing about the criteria with these ids.
    #[error(
        "it has no line of the form `CRITERION id: pass, fail or unknown` for these criteria: {}",
        text::list(.0, usize::MAX)
    )]
    Unanswered(Vec<String>),
}

impl Judgement {
    /// Parses the judge's answer. A rejection counts even if it leaves criteria unanswered, because
    /// asking again would give the same tree a second chance.
    pub fn read(answer: &str, plan: &Plan) -> Result<Self, JudgementError> {
        let mut opinion = ReviewOpinion::read(answer).ok_or(JudgementError::NoVerdict)?;
        let criteria = plan.criteria.iter();
        let criteria: Vec<_> = criteria
            .filter_map(|criterion| CriterionAnswer::find(answer, criterion))
            .collect();
        opinion.accepts &= !criteria.iter().any(CriterionAnswer::is_failure);
        let judgement = Self {
            opinion,
            criteria,
            packages: listed_packages(answer, plan),
        };
        let unanswered: Vec<String> = plan
            .criteria_for_judge()
            .filter(|criterion| judgement.answer_for(criterion).is_none())
            .map(|criterion| criterion.id.clone())
            .collect();
        if judgement.opinion.accepts && !unanswered.is_empty() {
            return Err(JudgementError::Unanswered(unanswered));
        }
        Ok(judgement)
    }

    /// Returns the judge's answer about a criterion, if it gave one.
    pub(crate) fn answer_for(&self, criterion: &Criterion) -> Option<&CriterionAnswer> {
        self.criteria
            .iter()
            .find(|answer| answer.id == criterion.id)
    }

    /// Returns what a rejection objects to, without what the judge says about the criteria that it
    /// finds to be met. The other criteria come first.
    pub fn objection(&self) -> String {
        let unmet = self.criteria.iter().filter_map(CriterionAnswer::objection);
        let is_parsed = |line: &str| {
            let is_answer = |answer: &CriterionAnswer| read_answer(line, &answer.id).is_some();
            self.criteria.iter().any(is_answer)
                || (!self.packages.is_empty() && package_list(line).is_some())
        };
        let prose = self.opinion.reasons.lines().filter(|line| !is_parsed(line));
        let lines: Vec<String> = unmet.chain(prose.map(str::to_owned)).collect();
        match lines.join("\n").trim() {
            "" => "The judge gave no reason.".to_owned(),
            objection => objection.to_owned(),
        }
    }
}

impl From<ReviewOpinion> for Judgement {
    fn from(opinion: ReviewOpinion) -> Self {
        Self {
            opinion,
            criteria: Vec::new(),
            packages: Vec::new(),
        }
    }
}

impl CriterionAnswer {
    /// Finds the answer about a criterion. If several lines are about it, the worst one counts, so
    /// a line that the judge quotes from the diff cannot overrule the judge's own.
    fn find(answer: &str, criterion: &Criterion) -> Option<Self> {
        let answers = answer.lines();
        let answers = answers.filter_map(|line| read_answer(line, &criterion.id));
        let (status, reason) = answers.max_by_key(|(status, _)| *status)?;
        Some(Self {
            id: criterion.id.clone(),
            status,
            reason: text::first_line(reason, MAX_REASON_BYTES),
        })
    }

    /// Says what keeps the criterion from passing. Returns `None` if it passes.
    fn objection(&self) -> Option<String> {
        let problem = match self.status {
            Assessment::Pass => return None,
            Assessment::Unknown => "is not shown to be met",
            Assessment::Fail => "is not met",
        };
        Some(match self.reason.as_str() {
            "" => format!("Criterion {} {problem}.", self.id),
            reason => format!("Criterion {} {problem}: {reason}", self.id),
        })
    }

    fn is_failure(&self) -> bool {
        self.status == Assessment::Fail
    }
}

/// Reads a line such as `CRITERION fast: pass - it uses a hash map`, if it is about this criterion.
fn read_answer<'a>(line: &'a str, id: &str) -> Option<(Assessment, &'a str)> {
    let after_id = after_keyword(line, "criterion")?.strip_prefix(id)?;
    let rest = after_colon(after_id)?;
    let word_end = rest.find(|c: char| !c.is_alphabetic());
    let (word, reason) = rest.split_at(word_end.unwrap_or(rest.len()));
    let status = match word.to_lowercase().as_str() {
        "pass" | "passed" | "passes" => Assessment::Pass,
        "fail" | "failed" | "fails" | "failure" => Assessment::Fail,
        "unknown" => Assessment::Unknown,
        _ => return None,
    };
    let is_separator = |c: char| c.is_whitespace() || "-–—:.,;".contains(c);
    let reason = reason.trim_start_matches(['*', '`']);
    Some((status, reason.trim_start_matches(is_separator)))
}

/// Returns the packages that the answer lists on lines such as `PACKAGES: api, docs`.
fn listed_packages(answer: &str, plan: &Plan) -> Vec<PackageId> {
    let is_separator = |c: char| c == ',' || DECORATION.contains(&c);
    let lists = answer.lines().filter_map(package_list);
    let names = lists.flat_map(|list| list.split(is_separator));
    let known = names.filter_map(|name| {
        let exact = plan.packages.get_key_value(name);
        exact.or_else(|| plan.packages.get_key_value(name.trim_end_matches('.')))
    });
    let ids: IndexSet<&PackageId> = known.map(|(id, _)| id).collect();
    ids.into_iter().cloned().collect()
}

fn package_list(line: &str) -> Option<&str> {
    let rest = after_keyword(line, "packages").or_else(|| after_keyword(line, "package"));
    after_colon(rest?)
}

/// Returns the rest of a line that starts with `keyword`, in any case and with any list marker.
fn after_keyword<'a>(line: &'a str, keyword: &str) -> Option<&'a str> {
    let is_marker = |c: char| DECORATION.contains(&c) || c.is_ascii_digit() || "-#.)".contains(c);
    let (start, rest) = line
        .trim_start_matches(is_marker)
        .split_at_checked(keyword.len())?;
    start
        .eq_ignore_ascii_case(keyword)
        .then(|| rest.trim_start_matches(DECORATION))
}

fn after_colon(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(DECORATION).strip_prefix(':')?;
    Some(rest.trim_start_matches(DECORATION))
}
