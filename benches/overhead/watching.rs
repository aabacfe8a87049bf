//! Measures what talkative agents cost their supervisor while `ropewalk log --follow` is attached.
//!
//! Each agent is a script that imitates Claude Code. Every 200 ms it prints a message, a tool call
//! and a result of 1 KB, and it edits a file once a second. A real agent is many times slower.

use std::fs::{self, File};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::measure;
use crate::project::{PLAN, Project, ROPEWALK, file_path, read_peak_kib};

const AGENTS: usize = 32;
const FILES: usize = 4000;
/// The measurement ends before an agent has filled its share of the log, after which it is cheaper.
const MEASURED_TIME: Duration = Duration::from_secs(20);
const SCRIPT_STEPS: usize = 200;
/// Linux counts processor time in this unit on every common architecture.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn talkative_agents() {
    let project = Project::new(FILES);
    project.write_plan(&plan());
    fs::create_dir(project.path("bin")).unwrap();
    fs::write(project.path("bin/claude"), script()).unwrap();
    project.sh("chmod +x ../bin/claude");
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());

    let mut command = project.command(ROPEWALK);
    command.args(["run", PLAN]).env("PATH", path);
    command.stdout(Stdio::null());
    command.stderr(File::create(project.path("progress")).unwrap());
    let mut supervisor = command.spawn().unwrap();
    let progress = || fs::read_to_string(project.path("progress")).unwrap();
    while progress().matches("attempt started").count() < AGENTS {
        assert!(supervisor.try_wait().unwrap().is_none(), "{}", progress());
        sleep(Duration::from_millis(100));
    }
    let mut command = project.command(ROPEWALK);
    command.args(["log", "--follow"]);
    command.stdout(File::create(project.path("followed")).unwrap());
    let mut follower = command.spawn().unwrap();
    let followed = || fs::read_to_string(project.path("followed")).unwrap();

    let processes = [supervisor.id(), follower.id()];
    let began = Instant::now();
    let cpu_before = processes.map(cpu_seconds);
    sleep(MEASURED_TIME);
    let seconds = began.elapsed().as_secs_f64();
    let cpu_after = processes.map(cpu_seconds);
    let calls = followed().matches("[tool] Bash").count();
    let diff = ["diff", "--package", "p0"];
    measure::time("`diff --package` of a running agent", 5, || {
        assert!(project.ropewalk(&diff).contains("+step"));
    });
    for (index, name) in ["supervisor", "follower"].into_iter().enumerate() {
        let share = (cpu_after[index] - cpu_before[index]) / seconds;
        let peak_mb = read_peak_kib(processes[index]).unwrap() * 1024.0 / 1e6;
        measure::print(&format!("{name}: share of one core"), "%", [share * 100.0]);
        measure::print(&format!("{name}: peak memory"), "MB", [peak_mb]);
    }
    let rate = calls as f64 / seconds;
    measure::print("tool calls that the follower printed", "/s", [rate]);

    assert!(supervisor.wait().unwrap().success(), "{}", progress());
    assert!(follower.wait().unwrap().success());
    let followed = followed();
    assert_eq!(
        followed.matches("[tool] Bash").count(),
        AGENTS * SCRIPT_STEPS
    );
    assert!(followed.matches("changed so far").count() > AGENTS);
}

/// The agents never call their model, so nothing has to listen at its address.
fn plan() -> String {
    let mut plan = format!(
        "goal = 'Talk'\nagent = 'a'\nlimits.jobs = {AGENTS}\nchecks.ok.run = 'true'\n\
         [agents.a]\npreset = 'claude'\nbase_url = 'http://127.0.0.1:9'\n\
         api_key_env = 'PROVIDER_KEY'\n"
    );
    for index in 0..AGENTS {
        let file = file_path(index);
        plan += &format!("[[packages]]\nid = 'p{index}'\ntask = 't'\nwrites = ['{file}']\n");
    }
    plan
}

fn script() -> String {
    let event = |kind, block| json!({"type": kind, "message": {"content": [block]}});
    let words = "I will run the tests again, and then read what they print.";
    let message = event("assistant", json!({"type": "text", "text": words}));
    // The calls differ, so that no agent is stopped for repeating itself.
    let input = json!({"command": "cargo test case_'$step'"});
    let call = json!({"type": "tool_use", "id": "t", "name": "Bash", "input": input});
    let output = "test a_module::a_test_with_a_fairly_long_name ... ok\n".repeat(20);
    let result = json!({"type": "tool_result", "tool_use_id": "t", "content": output});
    let call = event("assistant", call);
    let result = event("user", result);
    format!(
        r#"#!/bin/sh
        index=${{ROPEWALK_PACKAGE#p}}
        for step in $(seq {SCRIPT_STEPS}); do
            printf '%s\n' '{message}'
            printf '%s\n' '{call}'
            [ $((step % 5)) = 1 ] && echo step $step >> part0/folder$((index / 20))/file$index.txt
            sleep 0.2
            printf '%s\n' '{result}'
        done
        printf '%s\n' '{message}' '{{"type": "result", "subtype": "success"}}'
        "#
    )
}

/// The processor time that a process has used so far, in all of its threads.
fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks: f64 = user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    ticks / TICKS_PER_SECOND
}
