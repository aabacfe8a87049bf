//! A trial must not see later commits, or the work of other trials.

use serde_json::json;

use super::{column, experiment};
use crate::harness::{Project, can_run};

#[test]
fn a_trials_workers_can_use_git_and_find_neither_later_commits_nor_other_trials_in_it() {
    let project = Project::new(&[("README.md", "hello\n")]);
    project.commit(&[("answer", "from-the-future\n")]);
    let look = "git cat-file --batch-all-objects --batch > $TMPDIR/all && \
        ! grep -aE 'from-the-future|by-second' $TMPDIR/all";
    let plan = format!(
        "goal = 'Look around'\nbase = 'HEAD~'\nlimits.attempts = 1\n\
         checks.ok.run = 'git fsck --no-dangling'\n\
         [[packages]]\nid = 'first'\nwrites = ['a']\n\
         command = '''{look} && git log -p && echo 1 > a'''\n\
         [[packages]]\nid = 'second'\nneeds = ['first']\nwrites = ['b']\n\
         command = '''{look} && git show HEAD:a && echo by-second > b && git add b && \
         git commit -m b'''\n"
    );
    // An ordinary run fails, which shows that the search finds these objects when they are present.
    project.run(&plan).exits(1);
    assert_eq!(
        experiment(&project, "trials = 2", &["--json"])
            .exits(0)
            .json()["arms"][0]["verified"],
        2
    );
    let side_by_side = ["--json", "--again", "--jobs", "2"];
    let results = experiment(&project, "trials = 4", &side_by_side).exits(0);
    assert_eq!(results.json()["arms"][0]["verified"], 4);
    if can_run("grep -q landlock /sys/kernel/security/lsm || grep -q landlock /proc/kallsyms") {
        let plain = experiment(
            &project,
            "trials = 2",
            &["--json", "--again", "--isolation", "landlock"],
        );
        assert_eq!(plain.exits(0).json()["arms"][0]["verified"], 2);
    }
}

#[test]
fn a_trial_gets_nothing_that_setup_built_at_a_later_commit() {
    let project = Project::new(&[(".gitignore", "built\n"), ("source", "broken\n")]);
    project.commit(&[("source", "fixed\n")]);
    project.write_plan(
        "goal = 'Look around'\nworktree.setup = 'cp source built'\n\
         checks.ok.run = 'grep broken a'\n\
         [[packages]]\nid = 'a'\nwrites = ['a']\ncommand = 'cp built a'\n",
    );
    let keys = "trials = 1\n[[arms]]\nname = 'later'\n[[arms]]\nname = 'earlier'\nbase = 'HEAD~'";
    let results = experiment(&project, keys, &["--json"]).exits(0).json();
    assert_eq!(column(&results["arms"], "verified"), json!([0, 1]));
}
