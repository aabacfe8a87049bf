//! Risk classes, which bound a tenant's results.

use serde_json::{Value, json};

use crate::harness::{CommandOutput, Daemon, OPERATOR_TOKEN, Project, Response};

const SMALL: &str =
    "max_paths = 2\nmax_lines = 4\nchecks.sane = '! grep -r broken --include=*.txt .'";

/// A daemon, and a tenant whose runs on a remote have the risk class `small`.
struct Team {
    project: Project,
    daemon: Daemon,
    remote: String,
    token: String,
}

impl Team {
    fn new() -> Self {
        let project = Project::new(&[("README", ""), ("old.txt", &"line\n".repeat(50))]);
        let remote = project.add_origin();
        set_class(&project, &remote, SMALL);
        let token = project.ropewalk(&["token", "create", "web"]).exits(0);
        Self {
            daemon: Daemon::start(&project, &[]),
            token: token.stdout.trim().to_owned(),
            project,
            remote,
        }
    }

    /// Sends a request with the tenant's token to a path under `/v1/runs`.
    fn post(&self, path: &str, body: Value) -> Response {
        let request = format!("POST /v1/runs{path}");
        self.daemon.call(&self.token, &request, &body.to_string())
    }

    fn try_to_submit(&self, settings: &str, command: &str) -> Response {
        let plan = format!(
            "goal = 'Edit'\nlimits.attempts = 1\n{settings}\n\
             packages = [{{ id = 'p', task = 't', writes = ['**'], command = {command:?} }}]"
        );
        self.post("", json!({ "repository": self.remote, "plan": plan }))
    }

    #[track_caller]
    fn submit(&self, command: &str) -> String {
        run_of(self.try_to_submit("", command))
    }

    fn wait(&self, run: &str) -> CommandOutput {
        self.project.ropewalk(&["wait", run])
    }

    #[track_caller]
    fn approve_as_operator(&self, run: &str) {
        self.project.ropewalk(&["approve", run]).exits(0);
        self.wait(run).exits(0);
    }

    fn pushed_branches(&self) -> usize {
        let listing = self
            .project
            .sh("git ls-remote origin 'refs/heads/ropewalk/*'");
        listing.lines().count()
    }
}

fn set_class(project: &Project, remote: &str, class: &str) {
    project.set_policy(&format!(
        "[tenants.web]\nrepositories = ['{remote}']\nagents = ['command']\n\
         [tenants.web.risk_classes.small]\n{class}"
    ));
}

#[track_caller]
fn run_of(response: Response) -> String {
    assert!(response.status < 300, "{}", response.body);
    response.json()["run"].as_str().unwrap().to_owned()
}

const INCONCLUSIVE: i32 = 3;

#[test]
fn only_a_result_within_every_bound_is_delivered() {
    let team = Team::new();
    let pointer =
        r"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 9\n' 0 > a";
    let exceeding = [
        (
            "touch a b c",
            "changes 3 paths, and the risk class small allows 2",
        ),
        ("seq 3 > a; sed -i 1,2d old.txt", "changes 5 lines"),
        ("printf '%02001d' 0 > a", "changes 5 lines"),
        (
            "echo '* -diff' > .gitattributes; seq 4 > a",
            "changes 5 lines",
        ),
        (
            r"printf 'a\0' > a",
            "only text files, and the result changes a",
        ),
        (r"printf '%09000d\0' 0 > a", "only text files"),
        ("ln -s README a", "only text files"),
        (pointer, "only text files"),
        (
            "mkdir web; touch web/yarn.lock",
            "no change of dependencies",
        ),
        (
            "mkdir vendor; touch vendor/a.go",
            "no change of dependencies",
        ),
    ];
    let runs = exceeding.map(|(command, reason)| (team.submit(command), reason));
    for (run, reason) in &runs {
        let report = team.wait(run).exits(INCONCLUSIVE).prints(reason);
        report.prints("only the operator may");
    }
    assert_eq!(team.pushed_branches(), 0);

    for command in ["seq 3 > a; echo 1 > b", "mv old.txt new.txt"] {
        team.wait(&team.submit(command)).exits(0);
    }
    assert_eq!(team.pushed_branches(), 2);
}

#[test]
fn only_the_operator_approves_and_only_the_result_that_was_seen() {
    let team = Team::new();
    let run = team.submit("seq 5 > a; sed -n /^Message/p >> a");
    team.wait(&run).exits(INCONCLUSIVE);
    let approve = format!("/{run}/approve");
    team.post(&approve, json!({}))
        .assert_is(403, "only the operator may approve");
    team.daemon
        .call(&team.token, "GET /v1/runs", "")
        .assert_is(200, "risk_approval");
    let closed = team.project.ropewalk(&["log", &run, "--json"]).stdout;
    let closed = closed.lines().find(|line| line.contains("gate_closed"));
    let closed: Value = serde_json::from_str(closed.unwrap()).unwrap();
    let seen = json!({ "tree": closed["joined"]["result"]["tree"].as_str().unwrap() });

    let message = json!({ "package": "p", "text": "More" });
    team.post(&format!("/{run}/tell"), message)
        .assert_is(202, "");
    team.wait(&run)
        .exits(INCONCLUSIVE)
        .prints("changes 6 lines");
    let request = format!("POST /v1/runs{approve}");
    team.daemon
        .call(OPERATOR_TOKEN, &request, &seen.to_string())
        .assert_is(409, "no longer waiting");
    assert_eq!(team.pushed_branches(), 0);

    team.approve_as_operator(&run);
    assert_eq!(team.pushed_branches(), 1);
    let report = team.project.ropewalk(&["show", &run, "--json"]);
    assert_eq!(report.package("p")["attempts"], 2);
    team.wait(&run)
        .prints("Risk: approved, although the result changes 6 lines");
}

#[test]
fn the_bound_holds_for_the_whole_change_across_revisions_and_rebases() {
    let team = Team::new();
    let revise =
        |run: &str| run_of(team.post(&format!("/{run}/revise"), json!({ "text": "More" })));
    let rebase =
        |run: &str, onto: &str| team.post(&format!("/{run}/rebase"), json!({ "onto": onto }));
    let first = team.submit("seq 3 >> a");
    team.wait(&first).exits(0);
    let second = revise(&first);
    team.wait(&second)
        .exits(INCONCLUSIVE)
        .prints("changes 6 lines");

    // Neither a verified result nor one that waits can become the base of further work.
    let report = |run: &str| team.project.ropewalk(&["show", run, "--json"]).json();
    let verified = report(&first);
    for base in [
        &verified["branch"],
        &verified["commit"],
        &report(&second)["partial"],
    ] {
        let base = base.as_str().unwrap();
        rebase(&first, base).assert_is(422, "cannot start from");
        team.try_to_submit(&format!("base = '{base}'"), "touch b")
            .assert_is(422, "cannot start from");
    }

    // The approval holds for the same change on a new base, and for no further change.
    team.approve_as_operator(&second);
    team.project.commit(&[("README", "moved")]);
    team.project.sh("git push -q origin main");
    let rebased = run_of(rebase(&second, "main"));
    team.wait(&rebased).exits(0);
    team.wait(&revise(&rebased))
        .exits(INCONCLUSIVE)
        .prints("changes 9 lines");

    // A derived run gets the class that the policy has by then.
    set_class(&team.project, &team.remote, "max_lines = 2");
    team.wait(&run_of(rebase(&first, "main")))
        .exits(INCONCLUSIVE)
        .prints("allows 2");
}

#[test]
fn a_run_can_be_revised_after_the_branch_of_its_base_is_gone() {
    let team = Team::new();
    team.project.commit(&[("README", "topic")]);
    team.project.sh("git push -q origin main:topic");
    let run = run_of(team.try_to_submit("base = 'topic'", "echo line >> a"));
    team.wait(&run).exits(0);
    // The next submission removes the branch from the daemon's clone.
    team.project.sh("git push -q origin :topic");
    team.try_to_submit("base = 'topic'", "touch a")
        .assert_is(422, "topic");
    let revision = team.post(&format!("/{run}/revise"), json!({ "text": "More" }));
    team.wait(&run_of(revision)).exits(0);
}

#[test]
fn a_plan_can_neither_leave_out_nor_weaken_a_check_of_its_class() {
    let team = Team::new();
    let run = team.submit("echo broken > a.txt");
    team.wait(&run).exits(1).prints("sane");
    let approve = format!("POST /v1/runs/{run}/approve");
    team.daemon
        .call(OPERATOR_TOKEN, &approve, "{}")
        .assert_is(409, "nothing in this run is waiting");

    let command = "run = '! grep -r broken --include=*.txt .'";
    for check in [
        "run = 'true'".to_owned(),
        format!("{command}, expect = 'no-worse', junit = 'out.xml'"),
    ] {
        team.try_to_submit(&format!("checks.sane = {{ {check} }}"), "touch a")
            .assert_is(403, "tenants.web.risk_classes.small.checks");
    }
    team.try_to_submit(&format!("checks.sane = {{ {command} }}"), "touch a")
        .assert_is(201, "");
}

#[test]
fn a_waiting_run_is_set_aside_only_if_its_class_has_become_stricter() {
    let team = Team::new();
    for (class, code) in [("max_lines = 9", 0), ("max_lines = 1", 4)] {
        team.project.ropewalk(&["queue", "pause"]).exits(0);
        let run = team.submit("touch a");
        set_class(&team.project, &team.remote, class);
        team.project.ropewalk(&["queue", "resume"]).exits(0);
        team.wait(&run).exits(code);
        set_class(&team.project, &team.remote, SMALL);
    }
}

#[test]
fn a_policy_must_leave_no_doubt_about_the_class_of_a_repository() {
    let project = Project::new(&[]);
    for (classes, cause) in [
        ("a = {}, b = {}", "have no `repositories`"),
        ("a.repositories = ['/other']", "not one of the tenant's"),
        (
            "a.repositories = ['/shop'], b.repositories = ['/shop/']",
            "two risk classes name",
        ),
        ("a.checks.unit = ' '", "is empty"),
        ("a.max_line = 3", "max_line"),
    ] {
        let policy =
            format!("[tenants.web]\nrepositories = ['/shop']\nrisk_classes = {{ {classes} }}");
        project.write("../policy.toml", policy);
        let refusal = project.ropewalk(&["policy", "set", "../policy.toml"]);
        refusal.exits(2).prints(cause);
    }
}
