//! Tests of what is taken from CI files.

use crate::fixture::scan;

const WORKFLOW: &str = r#"
on: [push]
env: { LEVEL: "it's 1", TOKEN: "${{ secrets.TOKEN }}" }
jobs:
  test:
    runs-on: ubuntu-latest
    defaults: { run: { working-directory: ./api } }
    services:
      db:
        image: postgres:16
        env: { POSTGRES_PASSWORD: example, KEY: "${{ secrets.KEY }}" }
        ports: ["5433:5432"]
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up -d cache
      - run: mkdir test-results
      - run: |
          pip install pytest
          ./scripts/run-tests.sh ${{ matrix.flags }}--all
          npm publish
      - { name: Run tests, run: just verify, working-directory: . }
  windows:
    runs-on: windows-latest
    steps: [{ run: test.bat }]
"#;

const COMPOSE: &str = "
services:
  cache: { image: 'redis:7', environment: [MODE=test] }
  proxy: { image: traefik }
";

#[test]
fn a_workflow_gives_its_test_steps_without_installs_secrets_or_other_systems() {
    let ci = scan(&[(".github/workflows/ci.yml", WORKFLOW)], &[]).ci;
    let commands: Vec<&str> = ci.commands.iter().map(|found| &*found.run).collect();
    let expected = [
        "export LEVEL=\"it's 1\"\ncd api && ./scripts/run-tests.sh --all",
        "export LEVEL=\"it's 1\"\njust verify",
    ];
    assert_eq!(commands, expected);
}

#[test]
fn a_step_is_a_test_command_only_if_the_lines_that_are_kept_run_the_tests() {
    let command = |name: &str, script: &str| {
        let workflow = format!("jobs: {{a: {{steps: [{{name: {name}, run: {script:?}}}]}}}}");
        let ci = scan(&[(".github/workflows/ci.yml", &workflow)], &[]).ci;
        ci.commands.first().map(|command| command.run.clone())
    };
    for (name, script) in [
        (
            "Run diff tests",
            "cd checks\n./all.sh\ngit diff --exit-code",
        ),
        ("Verify", "python -m unittest"),
    ] {
        assert_eq!(command(name, script).as_deref(), Some(script));
    }
    let with_server = command("Verify", "docker run -d redis\nmake test");
    assert_eq!(with_server.as_deref(), Some("make test"));

    assert_eq!(command("Run tests", "sleep 5\nsudo ./all.sh"), None);
    let in_container = "./prepare-tests.sh\ndocker compose run app pytest";
    assert_eq!(command("Verify", in_container), None);
}

#[test]
fn a_workflow_gives_its_own_services_and_those_that_it_starts_with_compose() {
    let files = [
        (".github/workflows/ci.yml", WORKFLOW),
        ("compose.yml", COMPOSE),
    ];
    let services: Vec<String> = scan(&files, &[])
        .ci
        .services
        .iter()
        .map(|found| {
            format!(
                "{} {} {:?} {:?}",
                found.name, found.image, found.port, found.env
            )
        })
        .collect();
    let expected = [
        r#"db postgres:16 Some(5432) {"POSTGRES_PASSWORD": "example"}"#,
        r#"cache redis:7 Some(6379) {"MODE": "test"}"#,
    ];
    assert_eq!(services, expected);
}

#[test]
fn a_missing_service_matters_only_to_the_directories_that_its_job_tests() {
    let workflow = "
jobs:
  api:
    services: { db: { image: mysql }, cache: { image: redis } }
    steps: [{ run: make test, working-directory: api }]
  jobs:
    services: { cache: { image: redis } }
    steps: [{ run: make test, working-directory: jobs }]
";
    let found = scan(
        &[(".github/workflows/ci.yml", workflow)],
        &[("redis-server", "")],
    );
    let lacks_service = |directory| {
        let missing = found
            .ci
            .missing_services(directory, &found.installed_services);
        !missing.is_empty()
    };
    assert_eq!(["", "api", "api/v2"].map(lacks_service), [true; 3]);
    assert_eq!(["jobs", "web"].map(lacks_service), [false; 2]);
}

#[test]
fn a_service_may_have_its_version_from_a_matrix_and_its_port_from_the_runner() {
    let workflow = r#"
jobs:
  test:
    services:
      db: { image: "postgres:${{ matrix.version }}-alpine", ports: [5432/tcp] }
    steps:
      - run: make test
        env: { URL: "postgres://localhost:${{ job.services.db.ports['5432'] }}/shop" }
"#;
    let ci = scan(&[(".github/workflows/ci.yml", workflow)], &[]).ci;
    assert_eq!(ci.services[0].program(), "postgres");
    assert_eq!(
        ci.commands[0].run,
        "export URL=postgres://localhost:5432/shop\nmake test"
    );
}

#[test]
fn a_gitlab_job_gives_its_script_and_the_services_that_it_inherits() {
    let config = "
.base: &base { services: ['mysql:8'] }
unit: { <<: *base, script: [bundle install, bundle exec rspec] }
pages: { script: mkdocs build, services: [redis] }
";
    let ci = scan(&[(".gitlab-ci.yml", config)], &[]).ci;
    assert_eq!(ci.commands.len(), 1);
    assert_eq!(ci.commands[0].run, "bundle exec rspec");
    assert_eq!(ci.services.len(), 1);
    assert_eq!(
        (&*ci.services[0].name, ci.services[0].port),
        ("mysql", Some(3306))
    );
}

#[test]
fn a_compose_file_gets_names_but_no_password_from_the_dotenv_file() {
    let compose = "
services:
  db:
    image: postgres
    environment: ['POSTGRES_DB=${APP_DB?unset}', 'POSTGRES_PASSWORD=${PASSWORD}']
  proxy: { image: traefik }
";
    let start_command = |database: &str| {
        let dotenv = format!("APP_DB={database}\nPASSWORD=hunter2");
        let found = scan(
            &[("compose.yml", compose), (".env", &dotenv)],
            &[("initdb", "")],
        );
        assert_eq!(found.ci.services.len(), 1);
        assert!(!format!("{found:?}").contains("hunter2"));
        found.installed_services.into_iter().next()?.run
    };
    assert!(
        start_command("'shop'")
            .unwrap()
            .contains("CREATE DATABASE \"shop\"")
    );
    assert_eq!(start_command("a;b"), None);
}

#[test]
fn the_override_file_of_compose_adds_ports_variables_and_services() {
    let compose = "services: {db: {image: postgres, env: 1, environment: [A=1, B=1]}, odd: 1}";
    let overrides = "
services:
  db: { ports: ['5544:5432'], environment: { B: 2 } }
  cache: { image: redis }
";
    let files = [
        ("compose.yml", compose),
        ("compose.override.yml", overrides),
    ];
    let services = scan(&files, &[]).ci.services;
    let service = |name: &str| services.iter().find(|it| it.name == name).unwrap();
    assert_eq!(service("db").host_port, Some(5544));
    assert_eq!(
        format!("{:?}", service("db").env),
        r#"{"A": "1", "B": "2"}"#
    );
    assert_eq!(service("cache").port, Some(6379));
}

#[test]
fn a_file_that_is_invalid_or_expands_without_end_gets_a_note() {
    let mut expanding = "a0: &a0 [x, x]\n".to_owned();
    for level in 1..60 {
        expanding += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    for text in ["jobs: [", &"[".repeat(100_000), &expanding] {
        let notes = scan(&[(".gitlab-ci.yml", text)], &[]).notes;
        assert_eq!(notes, [".gitlab-ci.yml could not be read as YAML."]);
    }
}
