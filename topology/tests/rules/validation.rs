//! What validation refuses and how it says so, and how settings files override each other.

use ropewalk_simulator::plans::{
    check, new_test, package, package_writing, path, source, try_validate, validate, validate_files,
};
use ropewalk_topology::{MAX_SOURCE_BYTES, Plan, SettingsError, SettingsFile, SettingsOrigin};

const PACKAGE: &str = "[[packages]]\nid = 'api'\nwrites = ['src']\ncommand = 'true'\n";

/// Asserts that the error points at the line that is marked `# here`.
#[track_caller]
fn assert_refused(result: Result<Plan, SettingsError>, file: &str, cause: &str, fix: &str) {
    let error = result.expect_err(cause);
    let line = error
        .file
        .text
        .lines()
        .position(|line| line.ends_with("# here"))
        .map_or(1, |index| index + 1);
    assert!(
        error.to_string().starts_with(&format!("{file}:{line}: ")),
        "not on line {line}: {error}"
    );
    assert!(
        error.cause.contains(cause) && error.fix.contains(fix),
        "{error}"
    );
}

fn layered(project: &str, plan: &str, origins: [SettingsOrigin; 2]) -> Result<Plan, SettingsError> {
    let plan = source(
        "plan.toml",
        &format!("goal = 'A goal'\n{plan}\n{PACKAGE}"),
        origins[1],
    );
    validate_files(Some(source("ropewalk.toml", project, origins[0])), plan)
}

#[test]
fn one_agent_is_stored_in_the_same_way_as_a_name_and_as_a_list() {
    let stored = |agent: &str| {
        let plan = validate(&format!(
            "agent = {agent}\nagents.a.command = 'true'\npackages = [{{ id = 'p', writes = ['p'] }}]"
        ));
        serde_json::to_value(plan).unwrap()
    };
    let plan = stored("'a'");
    assert_eq!(plan["agent"], "a");
    assert_eq!(plan["packages"]["p"]["agent"]["named"], "a");
    assert!(!plan.to_string().contains("fallback") && !plan.to_string().contains("rounds"));
    assert_eq!(stored("['a']"), plan);
}

#[test]
fn a_list_of_agents_is_replaced_whole_and_its_last_agent_takes_the_other_roles() {
    let plan = validate(
        "agent = ['a', 'b']\njudge = true\ntopology = 'manager'\n\
         agents = { a.command = 'true', b.command = 'true', c.command = 'true', d.command = 'true' }
         packages = [
             { id = 'default', writes = ['p'] },
             { id = 'one', writes = ['q'], agent = 'a' },
             { id = 'own', writes = ['r'], agent = ['a', 'a', 'c'] },
         ]",
    );
    let lists = plan.packages.values();
    let lists: Vec<String> = lists.map(|it| it.agent_names().collect()).collect();
    assert_eq!(lists, ["ab", "a", "aac"]);
    assert_eq!(
        [plan.planner(), plan.manager(), plan.judge()],
        [Some("b"); 3]
    );
    let in_use: Vec<_> = plan.agents_in_use().map(|(name, _)| name).collect();
    assert_eq!(in_use, ["a", "b", "c"]);
    assert_eq!(
        plan.warnings(),
        ["package own never gets to the agent c, because `limits.attempts` is 2. Raise it to 3"]
    );
}

#[test]
fn a_bad_setting_is_refused_with_its_line_cause_and_fix() {
    for (settings, cause, fix) in [
        (
            "protects = [] # here",
            "unknown key \"protects\"",
            "did you mean \"protect\"?",
        ),
        (
            "agent = [] # here",
            "list of agents is empty",
            "name the agents",
        ),
        (
            "agent = 3 # here",
            "a string or a list of strings",
            "in quotes",
        ),
        (
            "agents.strong.command = 'true'\nagent = ['strong',\n'strng'] # here",
            "the agent \"strng\" is not defined",
            "did you mean \"strong\"?",
        ),
        (
            &format!("agent = {:?} # here", ["a"; 17]),
            "more than 16 agents",
            "shorten it",
        ),
        ("review_rounds = 0 # here", "out of range", "1 to 64"),
        (
            "[limits]\njob = 1 # here",
            "unknown key \"job\"",
            "did you mean \"jobs\"?",
        ),
        ("contract = # here", "", "correct the TOML"),
        ("```toml # here", "Markdown fence", "keep only"),
        ("<<<<<<< ours # here", "conflict marker", "finish the merge"),
        (
            "# a\rcontract = 'b' # here",
            "carriage return alone",
            "LF or CRLF",
        ),
        (
            "contract\u{a0}= 'b' # here",
            "no-break space",
            "ordinary space",
        ),
        (
            "\u{feff}contract = 'b' # here",
            "invisible character",
            "type the line again",
        ),
        ("contract = “a b” # here", "curly quote", "replace it"),
        ("contract = \"a b” # here", "curly quote", "replace it"),
        (
            "contract = '“a\u{a0}b”' c # ’ # here",
            "",
            "correct the TOML",
        ),
        ("limits.jobs = '2' # here", "expected i64", "without quotes"),
        (
            "checks.unit = 'make' # here",
            "invalid type",
            "write a table",
        ),
        (
            "topology = 'DAG' # here",
            "unknown value",
            "did you mean \"dag\"?",
        ),
        ("forbid = ['ci '] # here", "ends with a space", "remove it"),
        (
            "forbid = ['src/{a, b}'] # here",
            "ends with a space",
            "remove it",
        ),
        (
            "forbid = ['ci\u{200b}'] # here",
            "invisible character",
            "type it again",
        ),
        (
            "forbid = ['src', '!src/a'] # here",
            "leaves nothing out",
            "`forbid`",
        ),
        (
            "agents.a = { preset = 'codex', model = '' } # here",
            "not a model's name",
            "visible",
        ),
        (
            "forbid = 'ci' # here",
            "expected a sequence",
            "write a list",
        ),
        ("forbid = [\"a\\d\"] # here", "escape", "single quotes"),
        (
            "forbid = [\n'a',\n'/etc', # here\n]",
            "is absolute",
            "relative to the repository's root",
        ),
        (
            "forbid = ['a/../b'] # here",
            "uses \"..\"",
            "relative to the repository's root",
        ),
        (
            "forbid = ['.git/hooks'] # here",
            "is inside .git",
            "files that git can track",
        ),
        (
            "protect = ['tests/new.py'] # here",
            "matches nothing at the base",
            "use `forbid`",
        ),
        (
            "agent = 'codr' # here\n[agents.coder]\ncommand = 'true'",
            "is not defined",
            "\"coder\"",
        ),
        ("limits.jobs = 0 # here", "0 is out of range", "1 to 1024"),
        ("limits.timeout = 'soon' # here", "is not a time", "\"30m\""),
        ("limits.usd = -1.0 # here", "not an amount", "write dollars"),
        ("limits.usd = nan # here", "not an amount", "write dollars"),
        ("limits.usd = 0 # here", "a budget of nothing", "at least"),
        (
            "sandbox.reads = ['tools'] # here",
            "not an absolute path",
            "start it with",
        ),
        (
            "sandbox.env = ['CI=1'] # here",
            "not a variable's name",
            "not the value",
        ),
        (
            "sandbox.network = ['https://example.com'] # here",
            "is not a host",
            "no scheme",
        ),
        (
            "worktree.carry = ['*.env'] # here",
            "takes no wildcards",
            "name each file",
        ),
        (
            "[checks.unit] # here\nhidden = true",
            "\"run\" is missing",
            "add `run = ...`",
        ),
        (
            "[checks.unit]\nrun = ' ' # here",
            "the command is empty",
            "write a shell command",
        ),
        (
            "[checks.unit]\nrun = 'x'\nexpect = 'fail_to_pass' # here",
            "unknown value",
            "\"fail-to-pass\"",
        ),
        (
            "[checks.unit]\nrun = 'x'\nwritten_by = 'apis' # here",
            "not in the plan",
            "\"api\"",
        ),
        (
            "[agents.a] # here\nmodel = 'm'",
            "does not say what to run",
            "`preset`",
        ),
        (
            "[agents.a] # here\npreset = 'claude'\ncommand = 'x'",
            "both a preset and a command",
            "keep one",
        ),
        (
            "[agents.a]\npreset = 'claude'\nbase_url = 'http://u:p@example.com' # here",
            "not a base URL",
            "https://",
        ),
    ] {
        assert_refused(
            try_validate(&format!("{settings}\n{PACKAGE}")),
            "plan.toml",
            cause,
            fix,
        );
    }
}

#[test]
fn a_bad_package_is_refused_with_its_line_cause_and_fix() {
    let rest = "writes = ['web']\ncommand = 'true'";
    for (table, cause, fix) in [
        (
            format!("id = 'api' # here\n{rest}"),
            "two packages have the id \"api\"",
            "its own",
        ),
        (
            format!("id = 'a/b' # here\n{rest}"),
            "cannot be an id",
            "letters, digits",
        ),
        (
            format!("id = 'web'\nneeds = ['apy'] # here\n{rest}"),
            "needs \"apy\"",
            "did you mean \"api\"?",
        ),
        (
            format!("id = 'web'\nneeds = ['web'] # here\n{rest}"),
            "web -> web",
            "remove one",
        ),
        (
            format!("id = 'web'\nchecks = ['unit'] # here\n{rest}"),
            "lists the check \"unit\"",
            "define it",
        ),
        (
            "id = 'web' # here\ncommand = 'true'".to_owned(),
            "may write nothing",
            "`writes`",
        ),
        (
            "id = 'web' # here\nwrites = ['web']".to_owned(),
            "has no agent",
            "`command`",
        ),
        (
            "id = 'web'\nwrites = ['web']\nagent = 'x' # here".to_owned(),
            "names the agent \"x\"",
            "define it",
        ),
    ] {
        assert_refused(
            try_validate(&format!("{PACKAGE}[[packages]]\n{table}")),
            "plan.toml",
            cause,
            fix,
        );
    }
}

#[test]
fn a_cycle_is_shown_as_a_path_without_the_packages_that_only_lead_to_it() {
    let plan = [
        ("lead", "['a']"),
        ("a", "['b'] # here"),
        ("b", "['c']"),
        ("c", "['a']"),
    ]
    .map(|(id, needs)| package(id, "true", &format!("needs = {needs}")));
    assert_refused(
        try_validate(&plan.concat()),
        "plan.toml",
        "each other: a -> b -> c -> a",
        "remove one",
    );
}

#[test]
fn a_package_that_a_test_writer_leaves_nothing_is_refused() {
    let plan = new_test("x")
        + &package_writing("tests", &["**"], "true", "")
        + &PACKAGE.replace("'api'", "'api' # here");
    assert_refused(
        try_validate(&plan),
        "plan.toml",
        "every path of package \"api\"",
        "narrow",
    );
}

#[test]
fn a_file_that_holds_no_plan_is_refused() {
    let read = |bytes: &[u8]| {
        validate_files(
            None,
            SettingsFile::new("plan.toml", bytes, SettingsOrigin::User)?,
        )
    };
    assert_refused(read(b""), "plan.toml", "has no goal", "add `goal");
    assert_refused(
        read(b"goal = 'x'"),
        "plan.toml",
        "has no packages",
        "[[packages]]",
    );
    assert_refused(
        read(b"\ngoal = 'caf\xe9' # here"),
        "plan.toml",
        "not valid UTF-8",
        "save it as UTF-8",
    );
    assert_refused(
        read(&vec![b' '; MAX_SOURCE_BYTES + 1]),
        "plan.toml",
        "larger than 32 MiB",
        "split",
    );
}

#[test]
fn a_byte_order_mark_and_windows_line_endings_change_nothing() {
    let saved = |text: &str| {
        source(
            "plan.toml",
            &format!("\u{feff}{}", text.replace('\n', "\r\n")),
            SettingsOrigin::User,
        )
    };
    let plan = format!("contract = '''\none\ntwo'''\n{PACKAGE}");
    assert_eq!(
        validate_files(None, saved(&format!("goal = 'A goal'\n{plan}"))),
        Ok(validate(&plan))
    );
    assert_eq!(
        saved(&plan).digest(),
        source("plan.toml", &plan, SettingsOrigin::User).digest()
    );
    assert_refused(
        validate_files(None, saved("\n\ngaol = 'x' # here\n")),
        "plan.toml",
        "unknown key",
        "\"goal\"",
    );
}

#[test]
fn a_plan_overrides_the_projects_settings_and_adds_to_its_checks_and_protection() {
    let project = format!(
        "protect = ['tests']\nlimits = {{ jobs = 8, attempts = 5 }}\n{}",
        check("unit", "x")
    );
    let plan = format!(
        "protect = []\nforbid = ['ci']\nlimits.jobs = 2\n{}",
        check("lint", "y")
    );
    let plan = layered(&project, &plan, [SettingsOrigin::User; 2]).unwrap();
    assert_eq!((plan.limits.jobs, plan.limits.attempts), (2, 5));
    assert!(
        plan.checks
            .keys()
            .map(|id| id.as_str())
            .eq(["unit", "lint"])
    );
    assert!(
        ["tests/old.py", "ci/run"]
            .iter()
            .all(|file| plan.protection().contains(&path(file)))
    );
}

#[test]
fn layers_are_refused_in_the_file_that_is_at_fault() {
    let layered = |project, plan| layered(project, plan, [SettingsOrigin::User; 2]);
    let redefined = layered(
        "[checks.unit]\nrun = 'x'",
        "[checks.unit] # here\nrun = 'true'",
    );
    assert_refused(
        redefined,
        "plan.toml",
        "already defined in ropewalk.toml",
        "another name",
    );
    assert_refused(
        layered("\ngoal = 'x' # here", ""),
        "ropewalk.toml",
        "cannot have a goal",
        "move them",
    );
    let hidden = "[checks.secret]\nrun = 'x'\nhidden = true # here";
    assert_refused(
        layered(hidden, ""),
        "ropewalk.toml",
        "every worker can read",
        "does not track",
    );
    assert!(layered("", hidden).is_ok());
}

#[test]
fn only_the_user_can_grant() {
    for grant in [
        "sandbox.reads = ['/opt']",
        "sandbox.env = ['CI']",
        "sandbox.network = ['example.com']",
        "worktree.setup = 'make'",
        "worktree.warmup = 'make'",
        "worktree.inputs = ['lock']",
        "worktree.carry = ['.env']",
        "worktree.network = ['example.com']",
        "checks.unit = { run = 'x', sandbox.env = ['CI'] }",
        "agents.a = { command = 'x', sandbox.reads = ['/opt'] }",
        "agents.a = { preset = 'claude', login = true }",
        "agents.a = { preset = 'claude', headers = { x-team = 'a' } }",
        "agents.a = { preset = 'claude', base_url = 'https://example.com' }",
        "agents.a = { preset = 'claude', api_key_env = 'OTHER' }",
        "agents.a = { preset = 'claude', price = { input = 0.0, output = 0.0 } }",
        "limits.jobs = 5",
        "limits.attempts = 3",
        "limits.timeout = '31m'",
        "limits.usd = 21",
    ] {
        use SettingsOrigin::{Agent, Repository, User};
        let grant = format!("\n{grant} # here");
        let trust = |file| format!("`ropewalk trust {file}`");
        assert_refused(
            layered(&grant, "", [Repository, User]),
            "ropewalk.toml",
            "is a grant",
            &trust("ropewalk.toml"),
        );
        assert_refused(
            layered("", &grant, [User, Repository]),
            "plan.toml",
            "is a grant",
            &trust("plan.toml"),
        );
        assert_refused(
            layered("", &grant, [User, Agent]),
            "plan.toml",
            "drafted plan",
            "remove it",
        );
        assert!(
            layered(&grant, "", [User, Agent]).is_ok()
                && layered("", &grant, [Repository, User]).is_ok()
        );
    }
    assert!(
        layered(
            "limits.jobs = 2",
            "limits.usd = 1",
            [SettingsOrigin::Repository, SettingsOrigin::Agent]
        )
        .is_ok()
    );
}

#[test]
fn an_overlap_is_ordered_by_the_stated_needs_first_and_then_by_the_plan() {
    let on_one_file = |id, more| package_writing(id, &["file"], "true", more);
    let plan = validate(
        &(on_one_file("a", "needs = ['c']") + &on_one_file("b", "") + &package("c", "true", "")),
    );
    let pairs: Vec<_> = plan
        .overlaps
        .iter()
        .map(|found| (found.earlier.as_str(), found.later.as_str()))
        .collect();
    assert_eq!(pairs, [("b", "a")]);
}

#[test]
fn a_small_file_that_would_fill_the_memory_is_refused() {
    let wide = format!("'{}{}',", "{a,b}".repeat(10), "x".repeat(4000));
    assert_refused(
        try_validate(&format!("forbid = [{}] # here", wide.repeat(5))),
        "plan.toml",
        "16 MiB",
        "folders",
    );
    let dense = SettingsFile::new(
        "plan.toml",
        "=".repeat(2_500_001).as_bytes(),
        SettingsOrigin::User,
    );
    assert!(dense.unwrap_err().cause.contains("2,500,000"));
    let dotted = SettingsFile::new(
        "plan.toml",
        ".".repeat(200_001).as_bytes(),
        SettingsOrigin::User,
    );
    assert!(dotted.unwrap_err().cause.contains("200,000"));
    assert!(
        try_validate(&format!("{} = 1", "k".repeat(100_000)))
            .unwrap_err()
            .cause
            .len()
            < 5000
    );
}
