//! Tests of the commands that are chosen for each kind of project.

use crate::fixture::{NODE_MANIFEST, only_project, scan};
use crate::project::{CheckCandidate, Tool};

fn offers_junit(manifest: (&str, &str), machine: &[(&str, &str)]) -> bool {
    only_project(&[manifest], machine).checks[0]
        .with_junit
        .is_some()
}

fn plain_commands(checks: &[CheckCandidate]) -> Vec<&str> {
    checks.iter().map(|check| &*check.plain.run).collect()
}

#[test]
fn a_node_install_does_not_change_the_lockfile() {
    for (files, setup) in [
        (&["package-lock.json"][..], "npm ci"),
        (&[], "npm install --no-package-lock"),
        (&["pnpm-lock.yaml"], "pnpm install --frozen-lockfile"),
        (&["yarn.lock"], "yarn install --frozen-lockfile"),
        (&["yarn.lock", ".yarnrc.yml"], "yarn install --immutable"),
        (&["bun.lock"], "bun install --frozen-lockfile"),
    ] {
        let mut repository = vec![("package.json", NODE_MANIFEST)];
        repository.extend(files.iter().map(|name| (*name, "")));
        assert_eq!(only_project(&repository, &[]).setups, [setup]);
    }
}

#[test]
fn the_build_is_separated_from_the_install_only_if_prepare_is_the_only_script_that_builds() {
    let is_separated = |root_scripts: &str, member_scripts: &str| {
        let scripts = format!(r#"{{"test": "node --test"{root_scripts}}}"#);
        let root = format!(r#"{{"workspaces": ["*"], "scripts": {scripts}}}"#);
        let member = format!(r#"{{"scripts": {{{member_scripts}}}}}"#);
        let project = only_project(
            &[("package.json", &root), ("lib/package.json", &member)],
            &[],
        );
        project.separate_build.is_some()
    };
    assert!(is_separated("", r#""prepare": "tsc""#));
    assert!(is_separated(r#", "prepare": "husky && tsc""#, ""));
    assert!(!is_separated(r#", "prepare": "husky""#, ""));
    assert!(!is_separated(
        r#", "postinstall": "patch-package""#,
        r#""prepare": "tsc""#
    ));
}

#[test]
fn cargo_offers_junit_only_if_nextest_is_installed() {
    assert!(!offers_junit(("Cargo.toml", ""), &[]));
    assert!(offers_junit(("Cargo.toml", ""), &[("cargo-nextest", "")]));
}

#[test]
fn node_offers_junit_only_if_the_last_command_of_the_test_script_can_write_it() {
    let offers = |manifest| offers_junit(("package.json", manifest), &[]);
    assert!(!offers(r#"{"scripts": {"test": "ava"}}"#));
    assert!(!offers(r#"{"scripts": {"test": "npm run test"}}"#));
    assert!(offers(r#"{"scripts": {"test": "jest"}}"#));
    assert!(offers(
        r#"{"scripts": {"test": "jest"}, "devDependencies": {"jest-junit": "16"}}"#
    ));
    assert!(offers(
        "\u{feff}{\"scripts\": {\"test\": \"tsc && vitest run\"}}\r\n"
    ));
    assert!(!offers(
        r#"{"scripts": {"test": "vitest run && eslint ."}}"#
    ));
}

#[test]
fn the_placeholder_test_script_of_npm_is_not_a_check() {
    let manifest = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
    assert_eq!(only_project(&[("package.json", manifest)], &[]).checks, []);
}

#[test]
fn a_makefile_line_that_only_mentions_test_is_not_a_check() {
    let makefile = ".PHONY: test\ntest := 1\n# test: old\nhelp:\n\techo test: none\n";
    assert_eq!(scan(&[("Makefile", makefile)], &[]).projects, []);
}

#[test]
fn a_python_package_is_installed_as_editable_or_not_at_all() {
    let pyproject = "[project.optional-dependencies]\ntest = []\ndocs = []\n";
    let project = only_project(
        &[("pyproject.toml", pyproject), ("tests/test_a.py", "")],
        &[],
    );
    let install = "python3 -m venv .venv && .venv/bin/python -m pip install";
    let expected = [
        format!("{install} -e '.[test]' pytest"),
        format!("{install} pytest"),
    ];
    assert_eq!(project.setups, expected);
}

#[test]
fn a_reporters_arguments_reach_the_runner_through_other_scripts_and_workspace_tools() {
    let member = r#"{"scripts": {"test": "vitest run"}}"#;
    for (lockfile, script, start) in [
        (
            "package-lock.json",
            "npm run unit",
            "CI=true npm test -- -- --json",
        ),
        (
            "bun.lock",
            "bun test",
            "CI=true bun run test --reporter=junit",
        ),
        (
            "yarn.lock",
            "turbo run test",
            "CI=true yarn test --continue -- --reporter",
        ),
        (
            "pnpm-lock.yaml",
            "pnpm -r run test",
            "bail=false CI=true pnpm run test --reporter",
        ),
    ] {
        let scripts = format!(r#"{{"test": "{script}", "unit": "jest"}}"#);
        let root = format!(r#"{{"workspaces": ["*"], "scripts": {scripts}}}"#);
        let files = [
            ("package.json", &*root),
            ("a/package.json", member),
            (lockfile, ""),
        ];
        let command = only_project(&files, &[]).checks[0]
            .with_junit
            .clone()
            .unwrap();
        assert!(command.run.contains(start), "{}", command.run);
    }
}

#[test]
fn a_test_script_without_a_report_has_parts_that_have_one() {
    let root = r#"{"workspaces": ["*"], "scripts": {"test": "vitest run && eslint ."}}"#;
    let files = [("package.json", root), ("a/package.json", NODE_MANIFEST)];
    let parts = &only_project(&files, &[]).checks[0].parts;
    let expected = [
        "CI=true npm exec --no -- vitest run",
        "cd a && CI=true npm test",
    ];
    assert_eq!(plain_commands(parts), expected);
    assert!(parts.iter().all(|part| part.with_junit.is_some()));
}

#[test]
fn a_format_script_that_only_checks_is_not_the_formatter() {
    let formatters = |script: &str| {
        let manifest = format!(
            r#"{{"scripts": {{"format": "{script}"}}, "devDependencies": {{"prettier": "3"}}}}"#
        );
        only_project(&[("package.json", &manifest)], &[]).formatters
    };
    assert_eq!(formatters("prettier --write src"), ["npm run format"]);
    assert_eq!(
        formatters("prettier --check src"),
        ["npm exec --no -- prettier --write ."]
    );
}

#[test]
fn each_member_of_a_uv_workspace_is_checked_from_its_own_directory() {
    let files = [
        ("pyproject.toml", "[tool.uv.workspace]"),
        ("uv.lock", ""),
        ("apps/api/pyproject.toml", "[tool.ruff]\n[tool.mypy]"),
        ("apps/api/tests/test_a.py", ""),
    ];
    let project = only_project(&files, &[]);
    let expected = [
        "cd apps/api && ../../.venv/bin/python -m pytest",
        "cd apps/api && ../../.venv/bin/ruff check --no-fix .",
        "cd apps/api && ../../.venv/bin/mypy .",
    ];
    assert_eq!(plain_commands(&project.checks), expected);
    assert_eq!(
        project.formatters,
        ["(cd apps/api && ../../.venv/bin/ruff format .)"]
    );
    assert!(project.setups[0].ends_with("--all-packages && uv pip install pytest ruff mypy"));
}

#[test]
fn a_nested_python_project_with_tests_is_set_up_and_tested_apart_from_the_root() {
    let files = [
        ("requirements.txt", ""),
        ("test_root.py", ""),
        ("_examples/test_sample.py", ""),
        ("site/requirements.txt", ""),
        ("site/src/manage.py", ""),
        ("site/src/shop/tests.py", ""),
    ];
    let checks: Vec<_> = scan(&files, &[])
        .projects
        .into_iter()
        .flat_map(|project| project.checks)
        .collect();
    let expected = [
        ".venv/bin/python -m pytest --ignore='site' --ignore='_examples'",
        "cd site/src && ../.venv/bin/python manage.py test",
    ];
    assert_eq!(plain_commands(&checks), expected);
}

#[test]
fn poetry_installs_its_test_group_and_is_itself_installed_if_it_is_missing() {
    let files = [(
        "pyproject.toml",
        "[tool.poetry.group.test]\n[tool.poetry.group.docs]",
    )];
    let setup = |machine| only_project(&files, machine).setups.remove(0);
    let install = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction --with test";
    assert_eq!(setup(&[("poetry", "")]), install);
    assert!(setup(&[]).contains("install poetry"));
}

#[test]
fn a_jvm_build_tries_its_wrapper_first_and_its_modules_are_not_projects() {
    let files = [
        ("pom.xml", ""),
        ("mvnw", ""),
        ("core/pom.xml", ""),
        ("settings.gradle.kts", ""),
        ("core/build.gradle.kts", ""),
    ];
    let project = only_project(&files, &[("mvn", "")]);
    let programs: Vec<_> = std::iter::successors(Some(&project), |way| way.fallback.as_deref())
        .map(|way| {
            (
                way.checks[0].plain.run.split(' ').next().unwrap(),
                way.missing_program.is_some(),
            )
        })
        .collect();
    assert_eq!(
        programs,
        [("./mvnw", false), ("mvn", false), ("gradle", true)]
    );
}

#[test]
fn ruby_is_tested_through_bundler_or_else_with_the_machines_gems() {
    let project = only_project(&[("Gemfile", "gem 'rspec'"), ("spec/a_spec.rb", "")], &[]);
    assert_eq!(plain_commands(&project.checks), ["bundle exec rspec"]);
    assert_eq!(plain_commands(&project.fallback.unwrap().checks), ["rspec"]);
    let project = only_project(&[("Rakefile", ""), ("test/test_a.rb", "")], &[]);
    assert_eq!(project.tool, Tool::Ruby);
    assert_eq!(plain_commands(&project.checks), ["rake test"]);
}

#[test]
fn dotnet_tests_a_solution_only_if_it_has_a_test_project() {
    let command = |files: &[(&str, &str)]| only_project(files, &[]).checks.remove(0).plain.run;
    let library = ("src/Shop/Shop.csproj", "");
    let tests = (
        "tests/Unit/Unit.csproj",
        "<PackageReference Include=\"xunit\" />",
    );
    assert_eq!(
        command(&[("Shop.sln", ""), library]),
        "dotnet build --no-restore"
    );
    assert_eq!(
        command(&[("Shop.sln", ""), library, tests]),
        "dotnet test --no-restore"
    );
    assert_eq!(
        command(&[tests]),
        "cd tests/Unit && dotnet test --no-restore"
    );
    assert_eq!(
        command(&[("$(x).sln", ""), ("A b.sln", ""), ("C.sln", ""), tests]),
        "dotnet test './A b.sln' --no-restore"
    );
}

#[test]
fn cmake_turns_on_only_the_options_that_build_tests() {
    let manifest = "option(SHOP_BUILD_TESTS \"\" OFF)\noption(SHOP_SKIP_TESTS \"\")\n\
                    option($(x)_TESTS)\noption(SHOP_DOCS)";
    let files = [
        ("CMakeLists.txt", manifest),
        ("tests/CMakeLists.txt", "ADD_TEST(a a)"),
    ];
    let project = only_project(&files, &[]);
    assert_eq!(
        project.setups[0],
        "cmake -S . -B cmake-build-ropewalk -DSHOP_BUILD_TESTS=ON"
    );
    assert!(project.checks[0].plain.run.contains("ctest"));
}

#[test]
fn a_test_script_that_watches_for_edits_is_replaced_by_its_runner() {
    let manifest = r#"{"scripts": {"test": "jest --watchAll"}}"#;
    let checks = only_project(&[("package.json", manifest)], &[]).checks;
    assert_eq!(plain_commands(&checks), ["CI=true npm exec --no -- jest"]);
}

#[test]
fn pytest_is_told_to_look_for_tests_py_only_if_there_is_no_other_test_file() {
    let command = |other_file| {
        let project = only_project(&[("setup.py", ""), ("tests.py", ""), (other_file, "")], &[]);
        project.checks[0].plain.run.clone()
    };
    assert!(command("shop.py").ends_with("pytest -o python_files=tests.py"));
    assert!(command("test_shop.py").ends_with("pytest"));
}
