//! The messages that are shown before and while an experiment's trials run.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use ropewalk_actors::{RunUpdate, RunWatcher};
use ropewalk_experiment::{Experiment, TrialEvent};
use ropewalk_render::escape_line;
use ropewalk_topology::{Event, TrialSlot, text};

use super::findings::trials_needed;
use super::tables::trial_outcome;
use crate::output::numbers::milliseconds;
use crate::output::{live_bar, status};

/// Says how many runs an experiment has, what they can cost, and how many have already finished.
pub fn introduction(experiment: &Experiment) -> String {
    let design = experiment.design();
    let jobs = match experiment.jobs() {
        1 => "one".to_owned(),
        jobs => jobs.to_string(),
    };
    let place = if experiment.is_submitted() {
        " on the daemons"
    } else {
        ""
    };
    let mut output = format!(
        "experiment {:.8}: {} × {} × {} = {}, {jobs} at a time{place}\n\
         budget {}; the runs' own limits add up to {}\n",
        experiment.id(),
        text::count(design.arms.len(), "arm"),
        text::count(design.plans.len(), "plan"),
        text::count(design.trials as usize, "trial"),
        text::count(design.run_count(), "run"),
        experiment.budget(),
        experiment.worst_case_cost(),
    );
    let finished = experiment.finished_count();
    if finished == design.run_count() {
        output += "all have finished, so these are the stored results; --again starts afresh\n";
    } else if finished > 0 {
        let spent = experiment.spent();
        _ = writeln!(output, "going on: {finished} finished, {spent} spent");
    }
    if let Some(budget) = experiment.reduced_trial_budget() {
        _ = writeln!(
            output,
            "note: the trials that start first each get {budget} of the budget; one that needs \
             more stops and goes on later, which a higher --usd avoids"
        );
    }
    if design.arms.len() > 1 && finished < design.run_count() {
        _ = writeln!(output, "note: {}", trials_needed(design));
    }
    for notice in experiment.notices() {
        _ = writeln!(output, "note: {}", escape_line(notice));
    }
    output
}

/// Prints a line for each trial that ends. On a terminal, it also shows a bar below those lines.
pub struct Progress {
    bar: ProgressBar,
}

impl Progress {
    pub fn start(experiment: &Experiment) -> Self {
        let template = "{bar:20} {pos}/{len} {elapsed} {prefix} {wide_msg:.dim}";
        let length = experiment.design().run_count() as u64;
        let bar =
            live_bar(template, Some(length)).with_position(experiment.finished_count() as u64);
        bar.enable_steady_tick(Duration::from_millis(500));
        Self { bar }
    }

    /// Returns a watcher that shows the latest activity of any trial. The watcher never blocks,
    /// because the bar is drawn by its own thread.
    pub fn watcher(&self) -> RunWatcher {
        let bar = self.bar.clone();
        Arc::new(move |update: RunUpdate| match update {
            RunUpdate::Activity(role, line) => {
                bar.set_message(escape_line(format!("{role}: {line}")))
            }
            RunUpdate::Recorded(record) => {
                if let Event::CheckStarted { check, .. } = &record.event {
                    bar.set_message(format!("check {check}"));
                }
            }
            RunUpdate::Image(line) => bar.set_message(escape_line(line)),
            RunUpdate::Opened(_) => {}
        })
    }

    /// Shows that a trial has started or ended.
    pub fn show_event(&self, experiment: &Experiment, event: TrialEvent) {
        match event {
            // With several trials at once, the message beside the name could come from any of them.
            TrialEvent::Starting(_) if experiment.jobs() > 1 => {}
            TrialEvent::Starting(slot) => {
                self.bar.set_prefix(trial_name(slot));
                self.bar.set_message("");
            }
            TrialEvent::Ended(trial) => {
                let finished = experiment.finished_count();
                let line = format!(
                    "[{finished}/{}] {} {}: {}, {}, {}; {} in all",
                    experiment.design().run_count(),
                    trial.run.short(),
                    trial_name(&trial.slot),
                    trial_outcome(trial),
                    milliseconds(trial.wall_ms as f64),
                    trial.cost,
                    experiment.spent(),
                );
                self.bar.set_position(finished as u64);
                self.bar.suspend(|| status(&line));
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn trial_name(slot: &TrialSlot) -> String {
    escape_line(format!(
        "{} on {}, trial {}",
        slot.arm, slot.plan, slot.number
    ))
}
