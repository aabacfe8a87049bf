//! States in sentences what an experiment's results show, and what they do not show.

use ropewalk_experiment::{ArmComparison, ExperimentDesign, ExperimentResults, ResamplingUnit};
use ropewalk_topology::{Versions, text};

use super::measures::{COST, MEASURES, Measure, PASS_RATE, WALL_TIME};
use super::tables::CONTENTION_MARK;

/// A conclusion that the results support.
pub struct Finding {
    pub text: String,
    /// Whether the finding is about one plan. It then follows the finding about all the plans.
    pub is_detail: bool,
}

pub fn findings(results: &ExperimentResults) -> Vec<Finding> {
    let mut findings = Vec::new();
    for comparison in &results.comparisons {
        let text = match &comparison.plan {
            Some(plan) => format!("on {plan}: {}", describe_comparison(comparison)),
            None => describe_comparison(comparison),
        };
        findings.push(Finding {
            text,
            is_detail: comparison.plan.is_some(),
        });
    }
    for arm in results.arms.iter().filter(|arm| arm.summary.violations > 0) {
        let violations = text::count(arm.summary.violations, "violation");
        let text = format!(
            "{} had {violations}, which no other figure makes up for.",
            arm.name
        );
        findings.push(Finding {
            text,
            is_detail: false,
        });
    }
    let frontier = results.arms.iter().filter(|arm| arm.on_frontier);
    let frontier = text::list(frontier.map(|arm| &arm.name), usize::MAX);
    if results.arms.len() > 1 && !frontier.is_empty() {
        let text = format!("On the frontier of pass rate, cost and time, as measured: {frontier}.");
        findings.push(Finding {
            text,
            is_detail: false,
        });
    }
    findings
}

fn describe_comparison(comparison: &ArmComparison) -> String {
    let ArmComparison { arm, against, .. } = comparison;
    let faster = comparison.wall_ms.favours.as_ref();
    let cheaper = comparison.usd_micros.favours.as_ref();
    let Some(leader) = comparison.winner.as_ref().or(faster).or(cheaper) else {
        let reason = if comparison.wall_ms.interval.is_none() {
            "; the trials are too few to show one"
        } else {
            ""
        };
        return format!("{arm} and {against}: no clear difference{reason}.");
    };
    let other = if leader == arm { against } else { arm };
    let excess =
        |measure: &Measure| comparison.difference_for(leader, (measure.difference)(comparison));
    let margin = |measure: &Measure| (measure.format)(excess(measure).abs());

    let advantages = MEASURES
        .iter()
        .filter(|measure| (measure.difference)(comparison).favours.as_ref() == Some(leader))
        .map(|measure| format!("{} {}", margin(measure), measure.better));
    let advantages = text::list(advantages, usize::MAX);
    let mut sentences = match comparison.winner {
        Some(_) => format!("{leader} beats {other}: {advantages}."),
        None => format!(
            "{leader} and {other}: no winner. {leader} is {advantages}, but passed {} less often.",
            margin(&PASS_RATE)
        ),
    };
    // A smaller excess would be shown as no money at all.
    if excess(&COST) >= 0.5 {
        sentences += &format!(" It also spent more: {} a trial.", margin(&COST));
    }
    if faster == Some(other) {
        sentences += &format!(" It is {} slower.", margin(&WALL_TIME));
    }
    sentences
}

/// Says how many trials it takes for a difference between arms to be clear.
pub fn trials_needed(design: &ExperimentDesign) -> String {
    let overall = text::count(design.min_trials(), "trial");
    let mut sentence = format!("a clear difference needs at least {overall} of each arm");
    if design.plans.len() > 1 {
        sentence += " on each plan";
    }
    if design.compares_by_plan() {
        sentence += &format!(", or {} to show on a single plan", design.min_pairs());
    }
    format!(
        "{sentence}; a difference that does not show in every pair needs more, and this experiment \
         has {}",
        design.trials
    )
}

/// Returns the limitations of the findings, and what would remove them.
pub fn caveats(results: &ExperimentResults) -> Vec<String> {
    let incomplete = (!results.complete).then(|| incomplete_caveat(results));
    incomplete
        .into_iter()
        .chain(caveats_of_finished_trials(results))
        .collect()
}

/// Like [`caveats`], without the advice on how to go on with an experiment that has stopped early.
pub fn caveats_of_finished_trials(results: &ExperimentResults) -> Vec<String> {
    let design = &results.design;
    let mut caveats = Vec::new();
    if results
        .comparisons
        .iter()
        .any(|comparison| comparison.wall_ms.interval.is_none())
    {
        caveats.push(trials_needed(design));
    }
    if !results.comparisons.is_empty() {
        let plans = if design.plans.len() == 1 {
            "this plan"
        } else {
            "these plans"
        };
        caveats.push(match results.resampled_by {
            ResamplingUnit::Plan => {
                "differences are resampled by plan, and speak for work like these plans".to_owned()
            }
            ResamplingUnit::Trial => format!(
                "differences speak for {plans} alone; it takes {} plans to speak for other work",
                design.min_plans(),
            ),
        });
    }
    let contended = results.arms.iter().map(|arm| arm.summary.contended).sum();
    if contended > 0 {
        caveats.push(format!(
            "times marked {CONTENTION_MARK} were measured under contention: {} ran beside other \
             work, and might be faster alone",
            text::count(contended, "trial")
        ));
    }
    let mut versions = Versions::default();
    for arm in &results.arms {
        versions.merge(&arm.versions);
    }
    let changed = text::list(versions.changed().phrases(), 10);
    if !changed.is_empty() {
        caveats.push(format!(
            "the trials did not all run with the same versions: {changed}"
        ));
    }
    if !results.cost.exact {
        caveats.push("some costs are estimates".to_owned());
    }
    caveats.extend(results.notices.iter().cloned());
    caveats
}

fn incomplete_caveat(results: &ExperimentResults) -> String {
    let finished = results
        .runs
        .iter()
        .filter(|trial| trial.is_finished())
        .count();
    let total = results.design.run_count();
    let budget = results.budget_usd_micros;
    let advice = if results.cost.usd >= budget {
        format!("the budget of {budget} is spent, so go on with a higher --usd")
    } else {
        "run the same file again to go on".to_owned()
    };
    format!("{finished} of {total} trials have finished; {advice}")
}
