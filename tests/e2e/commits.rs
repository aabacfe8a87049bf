//! The commits of a verified branch: their messages and their signatures.

use serde_json::Value;

use crate::harness::{Project, can_run, wait_until};

const TWO_PACKAGES: &str = r#"
    goal = "Write two files"
    checks.any.run = "true"
    packages = [
        { id = "a", writes = ["a"], command = "touch a" },
        { id = "b", writes = ["b"], command = "touch b" },
    ]
"#;

/// Formats each commit that the report's branch adds to `main`, oldest first.
fn log(project: &Project, report: &Value, format: &str) -> Vec<String> {
    let branch = &report["branch"];
    let log = project.sh(&format!(
        "git log --reverse --format='{format}' main..{branch}"
    ));
    log.lines().map(str::to_owned).collect()
}

/// Makes a project that signs with the SSH key `~/key`, and that can verify such signatures.
fn project_with_ssh_key() -> Option<Project> {
    can_run("command -v ssh-keygen").then(|| {
        let project = Project::new(&[("README", "")]);
        project.sh(r#"ssh-keygen -q -t ed25519 -N '' -f ~/key
            echo "* $(cat ~/key.pub)" > ~/signers
            git config user.name 'Zoë User'; git config user.email user@example.com
            git config commit.gpgSign true; git config gpg.format ssh
            git config user.signingKey ~/key; git config gpg.ssh.allowedSignersFile ~/signers"#);
        project
    })
}

#[test]
fn the_subject_is_the_plans_or_the_agents_or_a_short_default() {
    let project = Project::new(&[]).with_env("API_TOKEN", "a-value-that-must-stay-secret");
    project.sh("git config user.name U; git config user.email u@example.com
        git switch -qc topic; git commit -q --allow-empty -m 'feat(x): earlier'
        git switch -q main; git merge -q --no-ff topic");
    let long_task =
        "Write the file with all the care that such a very important file deserves from you";
    let run = project.run(&format!(
        r#"
        goal = "Write files"
        checks.any.run = "true"
        sandbox.env = ["API_TOKEN"]

        [[packages]]
        id = "planned"
        message = "feat: from the plan\n\nWhy.\n\nSigned-off-by: U <u@example.com>"
        writes = ["a"]
        command = "touch a; echo 'COMMIT: not this'"

        [[packages]]
        id = "proposed"
        writes = ["b"]
        command = """
            grep -q 'feat(x): earlie[r]' && touch b && echo "COMMIT: feat(b): use $API_TOKEN"
        """

        [[packages]]
        id = "short"
        task = "Add c. It is needed later."
        writes = ["c"]
        command = "touch c; echo 'COMMIT: Add c [skip ci]'"

        [[packages]]
        id = "long"
        task = "{long_task}"
        writes = ["d", "e"]
        command = "touch d e"
        "#
    ));
    let report = run.exits(0).json();
    let subjects = log(&project, &report, "%s");
    assert_eq!(subjects[0], "feat: from the plan");
    assert!(subjects[1].starts_with("feat(b): use ") && !subjects[1].contains("stay-secret"));
    assert_eq!(subjects[2..], ["Add c", "Update d, e"]);
    let trailers = log(&project, &report, "%(trailers:keyonly,separator=%x20)");
    assert_eq!(
        trailers[..2],
        ["Signed-off-by Ropewalk-Run", "Ropewalk-Run"]
    );
}

#[test]
fn only_the_commits_of_the_branch_are_signed_and_the_verified_tree_is_kept() {
    let Some(project) = project_with_ssh_key() else {
        return;
    };
    let run = project.run(TWO_PACKAGES).exits(0);
    let report = run.json();
    assert_eq!(
        log(&project, &report, "%G? %an %s"),
        ["G Zoë User Update a", "G Zoë User Update b"]
    );
    let gate = &project.events_of_kind("gate_closed")[0]["joined"]["result"];
    let tip = log(&project, &report, "%H %T").pop().unwrap();
    assert_eq!(
        tip,
        format!("{} {}", report["commit"], gate["tree"]).replace('"', "")
    );
    let own_commit = &run.package("b")["commit"];
    assert_eq!(
        project.sh(&format!("git log -1 --format=%G? {own_commit}")),
        "N"
    );
    assert_eq!(project.ropewalk(&["show", "--json"]).json(), report);
    project.sh("git fsck --strict");
}

#[test]
fn commits_are_signed_with_gpg() {
    if !can_run("command -v gpg && command -v gpg-agent") {
        return;
    }
    let project = Project::new(&[]);
    project.sh(
        "git config user.name User; git config user.email user@example.com
        git config commit.gpgSign true
        gpg --batch --passphrase '' --quick-generate-key 'User <user@example.com>' ed25519",
    );
    let run = project.run(TWO_PACKAGES);
    let signatures =
        project.sh("git log --format=%G? --branches=ropewalk ^main; gpgconf --kill all");
    run.exits(0);
    assert_eq!(signatures, "G\nG");
}

#[test]
fn a_failure_to_sign_makes_no_branch_and_resume_continues_from_it() {
    let Some(project) = project_with_ssh_key() else {
        return;
    };
    project.sh("mv ~/key ~/elsewhere");
    project
        .run(TWO_PACKAGES)
        .exits(4)
        .prints("a commit cannot be signed")
        .prints("ropewalk resume");
    assert!(project.branches().is_empty());

    project.sh("mv ~/elsewhere ~/key");
    let resumed = project.ropewalk(&["resume", "--json"]).exits(0);
    assert_eq!(resumed.package_fields("attempts"), [1, 1]);
    assert_eq!(log(&project, &resumed.json(), "%G?"), ["G", "G"]);
}

#[test]
fn signing_survives_a_kill() {
    let Some(project) = project_with_ssh_key() else {
        return;
    };
    // The signing program waits for the flag before it signs the second commit.
    project.write(
        "../home/sign",
        "#!/bin/sh\necho >> ~/calls\n\
         until [ $(wc -l < ~/calls) = 1 ] || [ -s ~/../flag ]; do sleep 0.05; done\n\
         exec ssh-keygen \"$@\"\n",
    );
    project.sh("chmod +x ~/sign; touch ~/calls; git config gpg.ssh.program ~/sign");
    let run = project.start(TWO_PACKAGES);
    wait_until("the second signature", || {
        project.sh("wc -l < ~/calls") == "2"
    });
    run.signal("KILL");
    project.write_flag();
    run.wait().exits(137);
    assert!(project.branches().is_empty());

    let resumed = project.ropewalk(&["resume", "--json"]).exits(0);
    assert_eq!(resumed.package_fields("attempts"), [1, 1]);
    assert_eq!(log(&project, &resumed.json(), "%G?"), ["G", "G"]);
}

#[test]
fn a_signed_commit_that_is_in_the_log_is_not_signed_again() {
    let Some(project) = project_with_ssh_key() else {
        return;
    };
    // A branch of this name keeps the run's branch from being created after the signing.
    project.sh("git branch ropewalk");
    project.run(TWO_PACKAGES).exits(4);
    let signed = project.events_of_kind("publish_started")[0]["signed"].clone();
    project.sh("git branch -D ropewalk; rm ~/key; git gc -q --prune=now");

    let report = project.ropewalk(&["resume", "--json"]).exits(0).json();
    assert_eq!(report["commit"], signed["commit"]);
    assert_eq!(log(&project, &report, "%G?"), ["G", "G"]);
}

#[test]
fn a_revision_signs_only_its_own_commit_and_does_not_repeat_the_plans_message() {
    let Some(project) = project_with_ssh_key() else {
        return;
    };
    let plan = TWO_PACKAGES.replace(r#""touch a""#, r#""echo a >> a", message = "feat: a""#);
    let first = project.run(&plan).exits(0).json();
    let revise = ["revise", "--package", "a", "Say it twice.", "--json"];
    let revised = project.ropewalk(&revise).exits(0).json();
    let commits = log(&project, &revised, "%G? %s");
    assert_eq!(commits, ["G feat: a", "G Update b", "G Say it twice"]);
    assert_eq!(log(&project, &revised, "%H")[1], first["commit"]);

    project.sh("git commit -q --allow-empty -m Moved");
    let rebased = project.ropewalk(&["rebase", "--json"]).exits(0).json();
    let commits = log(&project, &rebased, "%G? %s");
    assert_eq!(commits[..2], ["G feat: a", "G Update b"]);
}
