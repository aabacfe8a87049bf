//! The prompt with which the planner chooses the packages that a revision's feedback is for.

use serde::Deserialize;
use serde_json::json;

use super::{compose, criteria_section};
use crate::plan::answer_as_file;
use crate::{PackageId, Run, text};

/// The list of packages is cut to this size. The planner can still name any package.
const MAX_LIST_BYTES: usize = 120_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Routing {
    packages: Vec<PackageId>,
}

impl Run {
    /// Builds the prompt that asks which packages should act on `feedback`.
    pub fn routing_prompt(&self, feedback: &str) -> String {
        let plan = self.plan();
        let describe = |id: &PackageId| {
            let changed = self.package_state(id).changed_paths().take(20);
            let package = json!({
                "id": id,
                "task": text::first_line(&plan.packages[id].task, 300),
                "writes": plan.packages[id].writes,
                "changed": changed.map(|changed| &changed.path).collect::<Vec<_>>(),
            });
            format!("{package}\n")
        };
        let packages: String = self.passed().iter().map(describe).collect();
        let packages = text::excerpt(&packages, MAX_LIST_BYTES);
        let answer = "Name the packages that have to change for this feedback, and no others. \
                      Each of them is given the feedback as it is. Answer with one TOML block:\n\
                      ```toml\npackages = [\"a\", \"b\"]\n```";
        compose(
            "You are the planner of a change that is finished. The user has read it, and asks for \
             a revision. You can read the result, and can change nothing.",
            &plan.prompts.planner,
            &[
                ("Goal", plan.goal.clone()),
                criteria_section(plan),
                ("The user's feedback", feedback.to_owned()),
                ("Packages", text::fenced("One package a line", &packages)),
                ("Your answer", answer.to_owned()),
            ],
        )
    }

    /// Reads the packages from the planner's answer. The error says what is wrong with the answer.
    pub fn parse_routing(&self, answer: &str) -> Result<Vec<PackageId>, String> {
        let file = answer_as_file(answer).map_err(|error| error.to_string())?;
        let Routing { packages } =
            toml::from_str(&file.text).map_err(|error| error.message().to_owned())?;
        let known = self.passed();
        if let Some(unknown) = packages.iter().find(|id| !known.contains(id)) {
            return Err(format!("there is no package {:?}", unknown.as_str()));
        }
        if packages.is_empty() {
            return Err("it names no package".to_owned());
        }
        Ok(packages)
    }
}
