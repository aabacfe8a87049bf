//! The daemon's metrics and the example alert rules, checked with Prometheus's own `promtool`.

use regex::Regex;

use super::plan;
use crate::harness::{Daemon, Project, can_run};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/prometheus");

/// Returns the plan of a run whose agent reports this cost, and then runs `command`.
fn plan_costing(usd: &str, command: &str) -> String {
    plan(&format!(
        r#"echo '{{"usd": {usd}}}' >> "$ROPEWALK_USAGE"; {command}"#
    ))
}

#[test]
fn verified_runs_and_interventions_are_counted_and_promtool_accepts_the_metrics() {
    let project = Project::new(&[("README", "")]);
    project.set_policy("[tenants.web]");
    let daemon = Daemon::start(&project, &[]);
    project.submit(&plan_costing("0.25", "echo 1 > a.txt"), &[]);
    project.ropewalk(&["wait"]).exits(0);
    project.submit(&plan_costing("3", "echo 1 | tee a.txt stray.txt"), &[]);
    project.ropewalk(&["wait"]).exits(1);
    project.ropewalk(&["approve"]).exits(0);
    project.submit(&plan_costing("1", "false"), &[]);
    project.ropewalk(&["wait"]).exits(1);
    project.ropewalk(&["queue", "pause"]).exits(0);

    let metrics = daemon.assert_has_metrics(&[
        r#"cost_to_verified_usd_bucket{tenant="operator",le="0.1"} 0"#,
        r#"cost_to_verified_usd_bucket{tenant="operator",le="0.25"} 1"#,
        r#"cost_to_verified_usd_bucket{tenant="operator",le="2.5"} 1"#,
        r#"cost_to_verified_usd_bucket{tenant="operator",le="5"} 2"#,
        r#"cost_to_verified_usd_bucket{tenant="operator",le="+Inf"} 2"#,
        r#"cost_to_verified_usd_sum{tenant="operator"} 3.25"#,
        r#"time_to_verified_seconds_bucket{tenant="operator",le="3600"} 2"#,
        r#"time_to_verified_seconds_count{tenant="operator"} 2"#,
        r#"interventions_total{tenant="operator",kind="approval"} 1"#,
        r#"interventions_total{tenant="operator",kind="limits"} 0"#,
        r#"uncertain_deliveries_total{tenant="web"} 0"#,
        "daemons 1",
        "queue_paused 1",
    ]);
    assert!(!metrics.contains("time_to_verified_seconds_sum{tenant=\"operator\"} 0\n"));

    let rules = std::fs::read_to_string(format!("{EXAMPLES}/alerts.yml")).unwrap();
    let selector = Regex::new(r#"(ropewalk_\w+)(?:\{(\w+="\w+")\})?"#).unwrap();
    for used in selector.captures_iter(&rules) {
        let label = used.get(2).map_or("", |label| label.as_str());
        let sample = Regex::new(&format!(r"(?m)^{}\b.*{label}", &used[1])).unwrap();
        assert!(sample.is_match(&metrics), "no metric for {}", &used[0]);
    }
    if can_run("promtool --version") {
        project.write("../metrics.txt", metrics);
        project.sh("promtool check metrics < ../metrics.txt");
    }
}

#[test]
fn the_example_configuration_is_valid_and_its_alert_rules_pass_their_tests() {
    if !can_run("promtool --version") {
        return;
    }
    Project::new(&[]).sh(&format!(
        "cp {EXAMPLES}/* . && $ROPEWALK token create operator > ropewalk.token
         promtool check config prometheus.yml
         promtool test rules alerts.test.yml"
    ));
}
