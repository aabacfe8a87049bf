//! The manager's prompt.

use serde_json::json;

use super::{compose, criteria_section};
use crate::plan::MAX_ADDED_PACKAGES;
use crate::{Package, PackageStatus, Run, text};

impl Run {
    /// Builds the prompt for the manager's next turn, with each package's result so far.
    pub fn manager_prompt(&self) -> String {
        let plan = self.plan();
        let result = |((id, package), status): ((_, &Package), PackageStatus)| {
            let state = self.package_state(id);
            let failure = state
                .failure
                .as_ref()
                .filter(|_| status != PackageStatus::Passed);
            let failure = failure.map(|failure| {
                if failure.hidden {
                    "a hidden check failed"
                } else {
                    &failure.detail
                }
            });
            let changed = state.changed_paths().take(20);
            let needs: Vec<_> = self
                .graph
                .needs(plan.index_of(id))
                .map(|need| plan.id_at(need))
                .collect();
            json!({
                "id": id,
                "task": package.task,
                "writes": package.writes,
                "needs": needs,
                "state": status.name(),
                "attempts_left": self.limits().attempts.saturating_sub(state.attempts_used),
                "failure": failure,
                "changed": changed.map(|changed| &changed.path).collect::<Vec<_>>(),
                "worker_says": state.summary,
            })
            .to_string()
        };
        let results: Vec<String> = plan
            .packages
            .iter()
            .zip(self.package_statuses())
            .map(result)
            .collect();
        let checks = text::list(
            plan.checks
                .iter()
                .filter(|(_, check)| !check.hidden)
                .map(|(id, _)| id),
            50,
        );
        let agents = text::list(plan.workers(), 50);
        let answer = format!(
            "Answer with one TOML block. Every key is optional, and an empty block ends your \
             turn without calling anyone.\n\
             ```toml\n\
             call = [\"a\", \"b\"]   # one attempt at each of these waiting packages, once what \
             it needs has passed\n\n\
             [[redirect]]          # gives a package a new task and calls it\n\
             id = \"c\"\n\
             task = \"...\"\n\n\
             [[packages]]          # adds a package and calls it; up to {MAX_ADDED_PACKAGES} at a \
             time\n\
             id = \"d\"\n\
             task = \"...\"\n\
             writes = [\"path\"]     # only paths that the packages above may write\n\
             agent = \"...\"         # from: {agents}\n\
             needs = []\n\
             checks = []           # from: {checks}\n\
             ```\n\
             You have {} left, and {} of the budget. The run succeeds only if every package \
             passes.",
            text::count(self.rounds_left() as usize, "turn"),
            self.limits().usd.saturating_sub(self.cost().usd),
        );
        let objection = self.objections.last();
        let objection = objection.map(|last| text::fenced("What the judge said", &last.text));
        compose(
            "You are the manager of a change. Workers do its packages, but only when you call \
             them; you get their results and decide what comes next. You can read the repository \
             as it was at the start, and can change nothing.",
            &plan.prompts.manager,
            &[
                ("Goal", plan.goal.clone()),
                ("Contract", plan.contract.clone()),
                criteria_section(plan),
                (
                    "Results so far",
                    text::fenced("One package a line", &results.join("\n")),
                ),
                ("The judge's last objection", objection.unwrap_or_default()),
                ("Your answer", answer),
            ],
        )
    }
}
