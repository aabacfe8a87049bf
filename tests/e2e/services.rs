//! Services, which are started afresh for each check or agent that lists them.

use std::net::TcpListener;

use crate::harness::{CommandOutput, Project, can_run, has_tier, wait_until};

/// A server that tells each client how many clients it has had. It also litters its worktree.
const COUNTER: &str = "import socket, sys
server, count = socket.create_server(('127.0.0.1', int(sys.argv[1]))), 0
open('litter', 'w')
while True:
    count += 1
    server.accept()[0].sendall(str(count).encode())";
/// Prints the server's answer.
const CLIENT: &str = "import socket, sys
print(socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(9).decode())";

fn project() -> Project {
    Project::new(&[("counter.py", COUNTER), ("client.py", CLIENT)])
}

fn tiers() -> impl Iterator<Item = &'static str> {
    let has_python = can_run("python3 -V");
    ["namespaces", "landlock"]
        .into_iter()
        .filter(move |tier| has_python && has_tier(tier))
}

/// Returns a plan with these settings, in which each of four packages lists the check `c`.
fn four_packages(settings: &str) -> String {
    let package =
        |id| format!("{{id='{id}', writes=['{id}'], command='echo > {id}', checks=['c']}}");
    let packages = ["a", "b", "c", "d"].map(package).join(", ");
    format!("goal = 'Use services'\npackages = [{packages}]\n{settings}")
}

fn run_in(project: &Project, tier: &str, plan: &str) -> CommandOutput {
    project.ropewalk(&[
        "run",
        project.write_plan(plan),
        "--json",
        "--isolation",
        tier,
    ])
}

#[test]
fn each_check_has_its_own_service_even_on_a_port_that_the_host_uses() {
    let of_host = TcpListener::bind("127.0.0.1:0").unwrap();
    of_host.set_nonblocking(true).unwrap();
    let port = of_host.local_addr().unwrap().port();
    let plan = four_packages(&format!(
        r#"
        services.counter = {{ run = "sleep 0.2; python3 counter.py {port}", port = {port} }}
        checks.c.run = "test $(python3 client.py {port}) = 1; test ! -e litter"
        checks.c.services = ["counter"]
        checks.without.run = "! python3 client.py {port}"
        "#
    ));
    for tier in tiers() {
        let project = project();
        let output = run_in(&project, tier, &plan).exits(0);
        assert_eq!(output.package_fields("attempts"), [1; 4]);
        assert!(
            project.events_of_kind("check_finished").len() <= 6,
            "a check was repeated"
        );
        project.assert_nothing_is_left();
    }
    if can_run("python3 -V") {
        run_in(&project(), "none", &plan.replace("checks.without", "#"))
            .exits(3)
            .prints("another server is using");
    }
    assert!(of_host.accept().is_err());
}

#[test]
fn a_service_takes_the_place_of_a_granted_port_of_the_host() {
    let of_host = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = of_host.local_addr().unwrap().port();
    let plan = four_packages(&format!(
        r#"
        limits.timeout = "30s"
        sandbox.network = ["localhost:{port}"]
        services.counter = {{ run = "git status; python3 counter.py {port}", port = {port} }}
        checks.c.run = "test $(python3 client.py {port}) = 1"
        checks.c.services = ["counter"]
        "#
    ));
    for tier in tiers() {
        run_in(&project(), tier, &plan).exits(0);
    }
}

#[test]
fn an_agent_gets_services_in_order_and_their_files_are_not_its_change() {
    let plan = r#"
        goal = "Use services"
        services.first = { run = "python3 counter.py 7001 &", ready = "test -e litter" }
        services.second.run = "python3 client.py 7001; python3 counter.py $PORT"
        services.second.port = 80
        services.second.env = { PORT = "80" }
        agents.coder.command = "echo $(python3 client.py 7001) $(python3 client.py 80) > a"
        agents.coder.services = ["first", "second"]
        checks.any.run = "true"
        packages = [{ id = "one", writes = ["**"], agent = "coder" }]
    "#;
    for tier in tiers() {
        let project = project();
        let commit = &run_in(&project, tier, plan).exits(0).json()["commit"];
        assert_eq!(project.file_at(commit, "a"), "2 1");
        assert_eq!(project.files_at(commit), ["a", "client.py", "counter.py"]);
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_service_that_does_not_start_at_base_either_blames_nobody_and_shows_its_output() {
    let project = project();
    let failures = [
        (
            "run = 'echo no $((6*7)) >&2; exit 9', port = 7001",
            "exited with 9",
        ),
        (
            "run = 'echo no $((6*7)); sleep 1000', port = 7001, timeout = '1s'",
            "did not open port 7001",
        ),
        (
            "run = 'sleep 1000', ready = 'echo no $((6*7)); false', timeout = '1s'",
            "did not pass its `ready`",
        ),
    ];
    for (service, cause) in failures {
        let plan = project.write_plan(&format!(
            "goal = 'Fail to start'
            services.db = {{ {service} }}
            checks.c = {{ run = 'true', services = ['db'] }}
            packages = [{{ id = 'one', writes = ['a'], command = 'echo > a', checks = ['c'] }}]"
        ));
        project
            .ropewalk(&["run", plan])
            .exits(3)
            .prints(cause)
            .prints("no 42");
        assert!(project.events_of_kind("attempt_failed").is_empty());
    }

    let of_agent = "goal = 'Fail to start'
        services.db = { run = 'echo no $((6*7)); exit 9', port = 7001 }
        agents.coder = { command = 'echo > a', services = ['db'] }
        checks.c.run = 'true'
        packages = [{ id = 'one', writes = ['a'], agent = 'coder' }]";
    project
        .ropewalk(&["run", project.write_plan(of_agent)])
        .exits(3)
        .prints("no 42");
    assert!(project.events_of_kind("attempt_started").is_empty());
    project.assert_nothing_is_left();
}

#[test]
fn a_change_that_breaks_a_service_fails_its_attempt() {
    if !can_run("python3 -V") {
        return;
    }
    let project = project();
    let plan = r#"
        goal = "Break the server, then behave"
        services.app = { run = "python3 counter.py 7001", port = 7001 }
        checks.c = { run = "python3 client.py 7001", services = ["app"] }

        [[packages]]
        id = "one"
        writes = ["counter.py", "prompt"]
        checks = ["c"]
        command = "[ $ROPEWALK_ATTEMPT = 1 ] && echo 'import absent' > counter.py || cat > prompt"
    "#;
    let prompt = project.file_at(&project.run(plan).exits(0).json()["commit"], "prompt");
    assert!(
        prompt.contains("service app exited with 1") && prompt.contains("'absent'"),
        "{prompt}"
    );
}

#[test]
fn a_service_ends_when_the_supervisor_is_killed_and_starts_again_on_resume() {
    for tier in tiers() {
        let project = project();
        let plan = project.write_plan(
            r#"
            goal = "Be killed"
            sandbox.reads = ["{flag}"]
            services.db.run = "trap '' TERM; setsid python3 counter.py 7001 {flag} &"
            services.db.port = 7001
            checks.c.run = "until [ -s {flag} ]; do sleep 0.05; done; python3 client.py 7001"
            checks.c.services = ["db"]
            packages = [{ id = "one", writes = ["a"], command = "echo > a" }]
            "#,
        );
        let running = project.spawn(&["run", plan, "--isolation", tier]);
        wait_until("the check", || {
            project
                .processes()
                .iter()
                .any(|line| line.contains("until"))
        });
        assert!(
            project
                .processes()
                .iter()
                .any(|line| line.contains("counter.py"))
        );
        running.signal("KILL");
        running.wait();
        project.assert_nothing_is_left();
        project.write_flag();
        project.ropewalk(&["resume", "--isolation", tier]).exits(0);
        project.assert_nothing_is_left();
    }
}

/// CI runs this as root, as whom `initdb` refuses to run.
#[test]
fn four_checks_at_once_each_have_their_own_postgresql_and_redis() {
    if !can_run("ls /usr/lib/postgresql/*/bin/initdb && redis-server --version") {
        return;
    }
    let plan = four_packages(
        r#"
        [services.postgres]
        run = '''
        PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
        initdb --no-sync --auth=trust --username=postgres "$TMPDIR/data"
        exec postgres -D "$TMPDIR/data" -k "$TMPDIR" -F
        '''
        ready = "pg_isready -h 127.0.0.1"
        timeout = "5m"

        [services.redis]
        run = "redis-server --bind 127.0.0.1"
        port = 6379

        [checks.c]
        services = ["postgres", "redis"]
        run = '''
        psql -h 127.0.0.1 -U postgres -c 'create table only_once ()'
        test "$(redis-cli incr visits)" = 1
        '''
        "#,
    );
    for tier in tiers() {
        let project = project();
        let output = run_in(&project, tier, &plan).exits(0);
        assert_eq!(output.package_fields("attempts"), [1; 4]);
        assert_eq!(
            project.events_of_kind("check_finished").len(),
            5,
            "a check was repeated"
        );
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_faulty_service_is_refused_before_anything_runs() {
    let project = project();
    for (settings, cause) in [
        ("services.db.run = 'x'", "does not say when it is ready"),
        ("services.db.port = 1", "does not say what to run"),
        ("services.db = { run = 'x', port = 70000 }", "not a port"),
        (
            "services.db = { image = 'https://x', port = 1 }",
            "not the name of an image",
        ),
        (
            "services.bd = { run = 'x', port = 1 }",
            "\"db\" is not defined",
        ),
        (
            "services.db = { run = 'x', port = 1 }\nservices.x = { run = 'x', port = 1 }",
            "both use port 1",
        ),
    ] {
        let plan = four_packages(&format!(
            "{settings}\nchecks.c = {{ run = 'true', services = ['db', 'x'] }}"
        ));
        project.run(&plan).exits(2).prints(cause);
    }
}
