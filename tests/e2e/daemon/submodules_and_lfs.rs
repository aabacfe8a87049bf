//! Submodules and LFS in runs on a remote.

use ropewalk_test_forges::{Gitea, TestForge};
use serde_json::json;

use crate::harness::{
    CommandOutput, Daemon, OPERATOR_TOKEN, Postgres, Project, RecordingServer, can_run,
};

/// Shell functions that build repositories. Git LFS is set up in each repository alone, so that the
/// daemon's account does not have it.
const FUNCTIONS: &str = r#"
    git() { command git -c user.name=Test -c user.email=test@example.com "$@"; }
    new() { git init -q -b main ../$1; cd ../$1; }
    lfs() { git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; git add .gitattributes; }
    add() { echo $2 > $1; git add $1; }
    pin() {
        git config -f .gitmodules submodule.$1.path $1; git config -f .gitmodules submodule.$1.url $2
        git add .gitmodules; git update-index --add --cacheinfo 160000,$(git -C ../$1 rev-parse HEAD),$1
    }
    save() { git commit -qm Save; }
"#;

fn build(project: &Project, script: &str) {
    project.sh(&format!("{FUNCTIONS}\n{script}"));
}

/// Builds a plan whose agent runs `command`, and may write anything.
fn plan(command: &str, check: &str) -> String {
    format!(
        "goal = 'Edit'\nlimits.attempts = 1\nchecks.ok.run = {check:?}\n\
         packages = [{{ id = 'p', task = 't', writes = ['**'], command = {command:?} }}]"
    )
}

fn run_as(
    project: &Project,
    daemon: &Daemon,
    tenant: &str,
    remote: &str,
    plan: &str,
) -> CommandOutput {
    let token = project.ropewalk(&["token", "create", tenant]).exits(0);
    let request = json!({ "repository": remote, "plan": plan }).to_string();
    let response = daemon.call(token.stdout.trim(), "POST /v1/runs", &request);
    let run = response.assert_is(201, "").json()["run"].clone();
    project.ropewalk(&["wait", run.as_str().unwrap(), "--json"])
}

#[test]
fn a_run_on_a_real_gitea_reads_submodules_and_lfs_files_and_uploads_new_ones() {
    let Some(gitea) = Gitea::start().filter(|_| can_run("git lfs version")) else {
        return;
    };
    let (lib, inner) = (gitea.add_repository("lib"), gitea.add_repository("inner"));
    let project = Project::new(&[]);
    let remote = gitea.remote_url();
    project.write(
        "../home/.git-credentials",
        gitea.git_url().replace("/acme/shop.git", "\n"),
    );
    build(
        &project,
        &format!(
            "git config --global credential.helper store
             new inner; add c.txt nested; save; git push -q {} main
             new lib; lfs; add b.bin library; pin inner {0}; save; git push -q {} main
             cd ../repository; lfs; add a.bin large; pin lib ../lib.git
             git config -f .lfsconfig lfs.url {remote}/info/lfs; git add .lfsconfig
             save; git push -q {remote} main",
            inner.remote_url(),
            lib.remote_url(),
        ),
    );
    let _daemon = Daemon::start(&project, &[]);
    let plan = plan(
        "cat a.bin lib/b.bin lib/inner/c.txt > all.bin",
        "grep nested all.bin",
    );
    let run = project.submit(&plan, &["--remote", &remote]);
    let report = project.ropewalk(&["wait", &run, "--json"]).exits(0).json();

    let branch = report["branch"].as_str().unwrap();
    project.sh(&format!("git clone -q --branch {branch} {remote} ../fresh"));
    assert!(project.sh("cat ../fresh/all.bin").contains("oid sha256:"));
    assert_eq!(
        project.sh("cd ../fresh; git lfs smudge < all.bin 2>/dev/null"),
        "large\nlibrary\nnested"
    );
}

#[test]
fn a_submodule_is_read_only_for_a_tenant_whose_policy_lists_it() {
    let project = Project::new(&[]);
    let server = RecordingServer::start();
    let address = server.network_grant().replace('\'', "");
    build(
        &project,
        &format!(
            "for name in lib web; do new $name; add file $name-content; save; done
             cd ../repository; pin lib ../../lib; pin web http://{address}/web.git; save"
        ),
    );
    let remote = project.add_origin();
    let lib = project.sibling_path("lib").display().to_string();
    let tenant = format!("repositories = ['{remote}'], agents = ['command']");
    project.set_policy(&format!(
        "tenants.with = {{ {tenant}, submodules = ['{lib}'] }}\ntenants.without = {{ {tenant} }}"
    ));
    let daemon = Daemon::start(&project, &[]);
    let plan = plan("cat lib/file > seen", "grep lib-content seen");
    let run = |tenant| run_as(&project, &daemon, tenant, &remote, &plan);
    run("with")
        .exits(0)
        .prints("the submodule web is an empty folder")
        .prints("tenants.with.submodules");
    // This machine now has a clone of the submodule, and a cached checkout with its files.
    for tenant in ["without", "operator"] {
        run(tenant)
            .exits(1)
            .prints("the submodule lib is an empty folder");
    }
    assert_eq!(server.count(""), 0);

    // Without tenants, the operator's runs fetch from any server, but still from no folder.
    project.set_policy("");
    build(
        &project,
        "git rm -q --cached web; save; git push -q origin main",
    );
    run("operator")
        .exits(1)
        .prints("the submodule lib is an empty folder");
    project.set_policy(&format!("submodules = ['{lib}']"));
    run("operator").exits(0);
}

#[test]
fn a_committed_lfsconfig_cannot_send_the_daemon_to_another_repository() {
    if !can_run("git lfs version") {
        return;
    }
    let project = Project::new(&[]);
    build(
        &project,
        "new other; lfs; add a.bin private; save
         cd ../repository; cp ../other/.gitattributes .; git -C ../other show HEAD:a.bin > a.bin
         git add .; save; git branch plain
         git config -f .lfsconfig lfs.url file://$(realpath ../other); git add .; save",
    );
    let remote = project.add_origin();
    let plan = plan("cp a.bin seen", "true");
    project
        .ropewalk(&["submit", project.write_plan(&plan), "--remote", &remote])
        .exits(2)
        .prints("names another LFS server");

    // Git LFS would take the file from the clone's `HEAD`, whichever commit the run starts from.
    let _daemon = Daemon::start(&project, &[]);
    let run = project.submit(&format!("base = 'plain'\n{plan}"), &["--remote", &remote]);
    let outcome = project.ropewalk(&["wait", &run]);
    assert_ne!(outcome.prints("could not be checked out").code, 0);
    assert_eq!(project.sh("grep -rlx private ../state/remotes || true"), "");
}

#[test]
fn new_lfs_content_follows_a_run_to_another_machine() {
    let Some(postgres) = Postgres::start().filter(|_| can_run("git lfs version")) else {
        return;
    };
    let project = Project::new(&[(".gitattributes", "*.bin filter=lfs -text\n")])
        .with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    let remote = project.add_origin();
    let plan = "goal = 'Edit'\nlimits.attempts = 1\nchecks.ok.run = 'grep large a.bin'
        packages = [
          { id = 'a', task = 't', writes = ['a.bin'], command = 'echo large > a.bin' },
          { id = 'b', task = 't', writes = ['b.txt'], command = 'false' },
        ]";
    let first_machine = Daemon::with_state(&project, "first", &[]);
    let run = project.submit(plan, &["--remote", &remote]);
    project.ropewalk(&["wait", &run]).exits(1);
    drop(first_machine);

    let second_machine = Daemon::with_state(&project, "second", &[]);
    let request = format!("POST /v1/runs/{run}/resume");
    second_machine
        .call(OPERATOR_TOKEN, &request, r#"{"drop":["b"]}"#)
        .assert_is(202, "");
    project.ropewalk(&["wait", &run]).exits(0);
    assert_eq!(
        project.sh(&format!("cat {remote}/lfs/objects/*/*/*")),
        "large"
    );
}
