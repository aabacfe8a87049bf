//! Data that one release has stored must open in every later release. Never regenerate these
//! fixtures.

use crate::harness::{Postgres, Project};
use crate::viewer::{Ui, VIOLATING_PLAN};

/// A store with a lesson, a bundle with its trial, and a verified, a failed and a queued run. The
/// agents of these runs were scripts.
const STORE_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/stores/1.sql");

#[test]
fn a_store_of_format_1_opens_with_all_of_its_data() {
    let project = Project::new(&[]);
    project.sh("mkdir ../state; git remote add origin https://example.com/shop.git");
    project.sql(&format!(".read '{STORE_1}'"));

    let runs = project
        .ropewalk(&["list", "--all", "--json"])
        .exits(0)
        .json();
    let mut verdicts = Vec::new();
    for run in runs.as_array().unwrap().iter().rev() {
        let id = run["run"].as_str().unwrap();
        project.ropewalk(&["log", id, "--full"]).exits(0);
        let report = project.ropewalk(&["show", id, "--json"]).exits(0).json();
        assert_eq!(report["cost"], run["cost"]);
        verdicts.push(report["verdict"].as_str().unwrap_or("none").to_owned());
    }
    assert_eq!(verdicts, ["verified", "verified", "failed", "none"]);
    project
        .ropewalk(&["bundle", "show", "first"])
        .exits(0)
        .prints("active")
        .prints("1 lesson")
        .prints("1 of 1 verified");
}

/// A store with three runs that the current rules would judge differently: a proof by a test that
/// was absent at base, a change with conflict markers, and a rerun at base that was mistaken for a
/// lost test.
const EARLIER_RULES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/stores/1-earlier-rules.sql"
);

#[test]
fn a_run_keeps_the_verdict_that_it_was_given() {
    let project = Project::new(&[]);
    project.sh("mkdir ../state");
    project.sql(&format!(".read '{EARLIER_RULES}'"));

    let runs = project
        .ropewalk(&["list", "--all", "--json"])
        .exits(0)
        .json();
    let outcome = |run: &serde_json::Value| {
        let report = project
            .ropewalk(&["show", run["run"].as_str().unwrap(), "--json"])
            .exits(0)
            .json();
        format!(
            "{} {}",
            report["verdict"].as_str().unwrap(),
            report["proved"]
        )
    };
    let outcomes: Vec<_> = runs.as_array().unwrap().iter().rev().map(outcome).collect();
    assert_eq!(
        outcomes,
        ["verified true", "verified false", "failed false"]
    );
}

/// Turns a store of format 2 into the same data in format 1. The fixtures have no run that waits
/// for its user, and this is how such a run gets into an old store. It must undo everything that the
/// upgrade adds.
const BACK_TO_FORMAT_1: &str = r#"
    DROP INDEX queue_by_starts_with;
    ALTER TABLE queue DROP COLUMN starts_with;
    DROP TABLE daemons;
    DROP TABLE named_leases;
    DROP INDEX runs_needing_user;
    ALTER TABLE runs DROP COLUMN verdict;
    ALTER TABLE runs DROP COLUMN is_trial;
    ALTER TABLE runs DROP COLUMN needs_user;
    ALTER TABLE runs DROP COLUMN search_text;
    UPDATE runs SET summary =
        replace(summary, ',"waits_for":{"kind":"change_approval","package":"p"}', '');
"#;

/// Returns the states of the runs that the web page lists for a query, in order.
fn listed_states(ui: &Ui, query: &str) -> Vec<String> {
    let (_, list) = ui.call_as_operator(&format!("GET /ui/runs?{query}"), "");
    let list: serde_json::Value = serde_json::from_str(&list).unwrap();
    let runs = list["runs"].as_array().unwrap().iter();
    runs.map(|run| match run["entry"]["waits_for"]["kind"].as_str() {
        Some(kind) if run["needs_user"] == true => kind.to_owned(),
        _ => run["state"].as_str().unwrap().to_owned(),
    })
    .collect()
}

/// `project` has the store [`STORE_1`]. `execute` runs SQL on it, and `set_format_1` is the
/// statement that sets the version of its format to 1.
fn assert_upgrade_fills_the_columns(
    project: &Project,
    execute: impl Fn(&str) -> String,
    set_format_1: &str,
) {
    let select_events = "SELECT link, body FROM events ORDER BY link";
    let events = execute(select_events);
    // Several processes find the old format at once, and only one of them may upgrade it.
    let commands = [(); 3].map(|()| project.spawn(&["list", "--all"]));
    for command in commands {
        command.wait().exits(0);
    }
    assert_eq!(execute(select_events), events);
    let ui = Ui::start(project);
    assert_eq!(listed_states(&ui, ""), ["queued", "failed", "verified"]);
    assert_eq!(listed_states(&ui, "state=verified&trials=true").len(), 2);
    assert_eq!(listed_states(&ui, "search=EXPIRED+operator"), ["queued"]);
    drop(ui);

    project.run(VIOLATING_PLAN).exits(1);
    execute(&format!("{BACK_TO_FORMAT_1} {set_format_1}"));
    let waiting = "SELECT id FROM runs WHERE summary LIKE '%waits_for%'";
    assert_eq!(execute(waiting), "");
    assert_eq!(
        listed_states(&Ui::start(project), "state=failed"),
        ["change_approval", "failed"]
    );
}

#[test]
fn an_upgraded_sqlite_store_can_be_searched_and_knows_which_runs_wait() {
    let project = Project::new(&[]);
    project.sh("mkdir ../state");
    project.sql(&format!(".read '{STORE_1}'"));
    assert_upgrade_fills_the_columns(&project, |sql| project.sql(sql), "PRAGMA user_version = 1");
}

#[test]
fn an_upgraded_postgresql_store_can_be_searched_and_knows_which_runs_wait() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let project = Project::new(&[]).with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    let execute = |sql: &str| {
        project.write("../statements.sql", sql);
        project.sh(r#"psql -qAt -v ON_ERROR_STOP=1 -f ../statements.sql "$ROPEWALK_DATABASE_URL""#)
    };
    // The fixture is a dump from SQLite, so the few words that PostgreSQL spells differently are
    // replaced with what version 0.1.0 used there.
    let dump = std::fs::read_to_string(STORE_1).unwrap();
    let translated = dump
        .replace("PRAGMA foreign_keys=OFF;", "")
        .replace("DELETE FROM sqlite_sequence;", "")
        .replace("TEXT  PRIMARY KEY", r#"TEXT COLLATE "C" PRIMARY KEY"#)
        .replace("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGSERIAL PRIMARY KEY")
        .replace(" BLOB ", " BYTEA ")
        .replace(",X'", r",'\x")
        .replace(
            "PRAGMA user_version = 1",
            "CREATE TABLE format AS SELECT CAST(1 AS BIGINT) AS version",
        );
    execute(&translated);
    assert_upgrade_fills_the_columns(&project, execute, "UPDATE format SET version = 1");
}
