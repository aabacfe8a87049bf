//! `init` starts the real PostgreSQL and Redis of this machine in place of the containers of CI.

use super::{PLAN, active_settings, assert_tells_good_from_bad};
use crate::harness::{Project, can_run};

#[test]
fn a_suite_gets_the_database_and_the_variables_and_the_migration_of_its_ci_job() {
    if !can_run("make --version && psql --version && ls /usr/lib/postgresql/*/bin/initdb") {
        return;
    }
    let workflow = "
jobs:
  test:
    env: { URL: 'postgres://shop:secret@db:5544/orders' }
    services:
      db:
        image: postgres:16
        env: { POSTGRES_USER: shop, POSTGRES_DB: orders }
        ports: ['5544:5432']
    steps:
      - { name: Migrate the test database, run: sh test/prepare.sh }
      - run: make test
";
    let makefile = "test:\n\tpsql $$URL -c \"insert into small values ($$(cat value))\"\n";
    let project = Project::new(&[
        (".github/workflows/ci.yml", workflow),
        ("Makefile", &format!(".PHONY: test\n{makefile}")),
        (
            "test/prepare.sh",
            "psql $URL -c 'create table small (n int check (n < 3))'",
        ),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("works  service db")
        .prints("works  check test");
    assert_tells_good_from_bad(&project);
}

#[test]
fn a_server_of_the_compose_file_is_started_only_for_the_suite_that_needs_it() {
    if !can_run("make --version && redis-server --version && redis-cli --version") {
        return;
    }
    let compose = "services: {cache: {image: 'redis:${TAG:-7}', ports: ['${CACHE_PORT}:6379']}}";
    let project = Project::new(&[
        ("compose.yml", compose),
        (".env", "CACHE_PORT=6390\r\n"),
        ("a/Makefile", "test:\n\tredis-cli -p 6390 ping\n"),
        ("b/Makefile", "test:\n\ttrue\n"),
        ("value", "1"),
    ]);
    let found = project.ropewalk(&["init", "--json"]).exits(0).json();
    assert_eq!(found["checks"][0]["services"][0], "cache", "{found}");
    assert!(found["checks"][1]["services"][0].is_null(), "{found}");
    assert!(!active_settings(&project).contains("image"));
    project.run(PLAN).exits(0);
}
