//! The limit on each token's rate of requests, and how the command line copes with it.

use std::io::Read;

use super::{QUICK, plan};
use crate::harness::{Daemon, OPERATOR_TOKEN, Project, wait_until};

/// Sends requests until one is refused, and returns that response with its headers.
fn use_up_limit(daemon: &Daemon, token: &str) -> String {
    for _ in 0..1000 {
        let mut response = String::new();
        let mut socket = daemon.open(token, "GET /v1/runs", "\r\n");
        socket.read_to_string(&mut response).unwrap();
        if !response.contains(" 200 OK") {
            return response;
        }
    }
    panic!("no request was refused");
}

#[test]
fn a_token_over_its_limit_is_told_when_to_retry_and_affects_no_other_token() {
    let project = Project::new(&[("README", "")]);
    let [first, second] = [(); 2].map(|()| project.sh("$ROPEWALK token create operator"));
    let daemon = Daemon::start(&project, &["--requests-per-minute", "1"]);
    let response = use_up_limit(&daemon, &first);
    assert!(response.contains(" 429 "), "{response}");
    let (_, rest) = response.split_once("retry-after: ").unwrap();
    let seconds: u32 = rest.lines().next().unwrap().parse().unwrap();
    assert!((1..=60).contains(&seconds), "{response}");

    let large_body = " ".repeat(3 << 20);
    let refused = daemon.call(&first, "POST /v1/queue/pause", &large_body);
    refused.assert_is(429, "its limit of 1 request a minute");
    let allowed = daemon.call(&second, "GET /v1/queue", "");
    allowed.assert_is(200, r#""pause":null"#);
}

#[test]
fn the_command_line_waits_for_the_rate_limit_but_not_for_a_full_queue() {
    let project = Project::new(&[("README", "")]);
    project.set_policy("max_queued = 1");
    project.ropewalk(&["queue", "pause"]).exits(0);
    let daemon = Daemon::start(&project, &["--requests-per-minute", "60"]);
    let project = project
        .with_env("ROPEWALK_URL", &format!("http://{}", daemon.address))
        .with_env("ROPEWALK_TOKEN", OPERATOR_TOKEN);

    // On a busy machine the limit can refill while a command starts, so this repeats until a
    // command has really been refused.
    wait_until("a command to meet the limit", || {
        use_up_limit(&daemon, OPERATOR_TOKEN);
        let listed = project.sh("ROPEWALK_LOG=debug $ROPEWALK list 2>&1");
        listed.contains("over the daemon's rate limit")
    });
    project.submit(&plan(QUICK), &[]);
    let second = project.ropewalk(&["submit", project.write_plan(&plan(QUICK))]);
    second.exits(2).prints("the queue is full");
    project.ropewalk(&["queue", "resume"]).exits(0);
    project.ropewalk(&["wait"]).exits(0);
}
