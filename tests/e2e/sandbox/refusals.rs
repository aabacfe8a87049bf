//! Checks that fail on something that the sandbox refused, and `approve` for a host.

use crate::harness::{Project, RecordingServer, can_run, has_tier};

fn tiers() -> impl Iterator<Item = &'static str> {
    ["namespaces", "landlock"]
        .into_iter()
        .filter(|tier| has_tier(tier))
}

/// Returns a plan whose one package lists `check`, and could be tried twice.
fn plan(check: &str) -> String {
    format!(
        r#"
        goal = "Write"
        limits.attempts = 2
        checks.c.run = '''{check}'''
        packages = [{{ id = "p", writes = ["a"], checks = ["c"], command = "echo 1 > a" }}]
        "#
    )
}

#[test]
fn a_refused_host_is_named_blames_nobody_and_can_be_approved() {
    for tier in tiers() {
        let project = Project::new(&[("README", "")]);
        let server = RecordingServer::start();
        let file = project.write_plan(&plan(&server.send_command("hello")));
        let run = project.ropewalk(&["run", file, "--json", "--isolation", tier]);
        assert_eq!(run.exits(3).package("p")["attempts"], 1);
        assert_eq!(server.count("hello"), 0);
        (project.ropewalk(&["show"]))
            .prints("which `sandbox.network` can grant")
            .prints("--host localhost:");

        let approved = project.ropewalk(&["approve", "--json", "--isolation", tier]);
        let approved = approved.exits(0).prints("may then reach localhost:");
        assert_eq!(approved.package("p")["attempts"], 1);
        let again = project.ropewalk(&["approve", "--host", "a.test"]);
        again.exits(2).prints("nothing");
    }
}

#[test]
fn a_refused_path_is_named_and_the_grant_that_is_suggested_works() {
    for tier in tiers() {
        let project = Project::new(&[("README", "")]);
        project.sh("mkdir ../dep && echo 1 > ../dep/file");
        let run = |grants: &str| {
            let file = project.write_plan(&format!("{grants}\n{}", plan("cat ../dep/file")));
            project.ropewalk(&["run", file, "--isolation", tier])
        };
        (run("").exits(3)).prints("refused ../dep/file, which `sandbox.reads` can grant");
        assert!(project.events_of_kind("attempt_failed").is_empty());
        run("sandbox.reads = ['../dep']").exits(0);
    }
}

#[test]
fn a_refusal_that_the_check_survives_at_base_excuses_no_failure() {
    if !has_tier("namespaces") {
        return;
    }
    let project = Project::new(&[("README", "")]);
    let check = "getent hosts telemetry.test || echo no telemetry.test; test ! -e a";
    let run = project.run(&plan(check)).exits(1);
    assert_eq!(run.package("p")["attempts"], 2);
}

#[test]
fn a_change_that_breaks_the_checks_own_server_is_blamed_although_the_host_has_that_port() {
    let users_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = users_server.local_addr().unwrap().port();
    let check = format!(
        "python3 -c \"import os, socket; at = ('127.0.0.1', {port}); \
         server = os.path.exists('a') or socket.create_server(at); socket.create_connection(at)\""
    );
    for tier in tiers() {
        let project = Project::new(&[("README", "")]);
        let file = project.write_plan(&plan(&check));
        let run = project.ropewalk(&["run", file, "--json", "--isolation", tier]);
        assert_eq!(run.exits(1).package("p")["attempts"], 2);
    }
}

#[test]
fn a_check_that_uses_ptrace_passes_under_landlock() {
    if has_tier("landlock") && can_run("strace -o /dev/null true") {
        let project = Project::new(&[("README", "")]);
        let file = project.write_plan(&plan("strace -o /dev/null true"));
        (project.ropewalk(&["run", file, "--isolation", "landlock"])).exits(0);
    }
}

#[test]
fn the_plan_limits_the_cpus_of_a_check() {
    let project = Project::new(&[("README", "")]);
    let limited = format!("limits.cpus = 1\n{}", plan("test $(nproc) = 1"));
    project.run(&limited).exits(0);
}

#[test]
fn apparmors_own_parser_accepts_the_profile() {
    let parser = "/sbin/apparmor_parser";
    if !can_run(&format!("{parser} --version")) {
        return;
    }
    let project = Project::new(&[("README", "")]);
    let printed = project.ropewalk(&["doctor", "--apparmor-profile"]).exits(0);
    let mut profile = printed.prints("userns,").stdout;
    if !std::path::Path::new("/etc/apparmor.d/abi/4.0").exists() {
        // A parser from before AppArmor 4 can check everything but the `userns` rule.
        profile = profile.replace("abi/4.0", "abi/3.0").replace("userns,", "");
    }
    project.write("profile", profile);
    project.sh(&format!("{parser} --skip-kernel-load --skip-cache profile"));
}
