//! What commands see in an image, and how images from `oci:` folders are pinned and cached.

use serde_json::json;

use super::{IMAGE_SH, marker_seen, pack, plan, project_with_programs};
use crate::harness::{can_run, has_tier};

const IMAGE: &str = "oci:../image";

#[test]
fn what_setup_installs_in_the_image_lasts_and_what_a_check_writes_does_not() {
    let Some(project) = project_with_programs("bash mkdir rm") else {
        return;
    };
    let home = project.sibling_path("home").display().to_string();
    project.write(format!("../rootfs{home}/tool"), "from the image");
    project.write("../rootfs/etc/removed", "");
    project.write("../rootfs/dev/fd", "");
    pack(&project, "first");
    let more = r#"
        limits.jobs = 1
        worktree.setup = "mkdir -p /opt/lib; read word < /etc/marker; echo $word > /opt/lib/installed; rm /etc/removed"
        checks.installed.run = "[[ $(</opt/lib/installed) = $(</etc/marker) && ! -e /etc/removed && -s ~/tool ]]"
        checks.litters.run = "test ! -e /litter; echo > /litter"
        checks.litters_too.run = "test ! -e /litter; echo > /litter"
    "#;
    assert_eq!(marker_seen(&project, &plan(IMAGE, more)), "first");

    // Another image under the same name makes setup run again.
    pack(&project, "second");
    assert_eq!(marker_seen(&project, &plan(IMAGE, more)), "second");
    project.assert_nothing_is_left();
}

#[test]
fn a_run_keeps_its_digest_when_the_name_moves_and_the_cache_is_cleaned() {
    let Some(project) = project_with_programs("bash sleep") else {
        return;
    };
    let first = pack(&project, "first");
    let waits = r#"
        sandbox.reads = ["{flag}"]
        worktree.setup = "until [ -s {flag} ]; do sleep 0.05; done"
    "#;
    let running = project.start(&plan(IMAGE, waits));
    project.wait_for_events(1, "run_started");
    running.signal("KILL");
    running.wait().prints("pulling oci:../image: layer 1 of 1");

    pack(&project, "second");
    project.ropewalk(&["clean"]).exits(0);
    assert_eq!(project.sh("find ../state -name marker"), "");
    project.write_flag();
    let report = project.ropewalk(&["resume", "--json"]).exits(0).json();
    assert_eq!(project.file_at(&report["commit"], "a"), "first");
    assert_eq!(report["images"], json!([format!("{IMAGE}@{first}")]));
}

#[test]
fn runs_that_start_together_pull_once() {
    let Some(project) = project_with_programs("bash") else {
        return;
    };
    pack(&project, "shared");
    let file = project.write_plan(&plan(IMAGE, ""));
    let runs = [(); 3].map(|()| project.spawn(&["run", file]));
    let outputs = runs.map(|run| run.wait().exits(0));
    let pulls = outputs
        .iter()
        .filter(|output| output.stderr.contains("pulling"));
    assert_eq!(pulls.count(), 1);
}

#[test]
fn a_bundle_holds_the_digest_that_its_image_had_when_it_was_added() {
    let Some(project) = project_with_programs("bash") else {
        return;
    };
    project.write(
        "../team.toml",
        format!("worktree.image = '{IMAGE}' # Ours.\n"),
    );
    let add = || {
        project
            .ropewalk(&["bundle", "add", "../team.toml", "--json"])
            .exits(0)
            .json()
    };
    let first = pack(&project, "first");
    let bundle = add()["bundle"].clone();
    assert_eq!(add()["bundle"], bundle);
    pack(&project, "second");
    assert_ne!(add()["bundle"], bundle);
    let shown = project.ropewalk(&["bundle", "show", bundle.as_str().unwrap(), "--json"]);
    shown.exits(0).prints(&format!("{IMAGE}@{first}"));
}

#[test]
fn a_damaged_layer_is_refused_and_leaves_nothing_in_the_cache() {
    let Some(project) = project_with_programs("bash") else {
        return;
    };
    pack(&project, "first");
    project.sh(
        "cd ../image/blobs/sha256; printf XXXX | dd of=$(ls -S | head -1) bs=1 seek=4 conv=notrunc",
    );
    project
        .run(&plan(IMAGE, ""))
        .exits(2)
        .prints("does not match that digest");
    assert_eq!(project.sh("find ../state -name root"), "");
    assert!(project.run_ids().is_empty());
    project
        .run(&plan("oci:../missing", ""))
        .exits(2)
        .prints("missing/index.json");
}

#[test]
fn an_image_without_bash_uses_its_sh_and_one_without_a_shell_is_refused() {
    let Some(project) = project_with_programs("sleep") else {
        return;
    };
    pack(&project, "no shell");
    project
        .run(&plan(IMAGE, ""))
        .exits(2)
        .prints("neither `sh` nor `bash`");

    // bash is only the stand-in for a `sh` that has `pipefail`, as BusyBox's does.
    project.sh(&format!(
        "{IMAGE_SH} copy ../rootfs bash; mv ../rootfs/bin/bash ../rootfs/bin/sh"
    ));
    pack(&project, "strict");
    assert_eq!(marker_seen(&project, &plan(IMAGE, "")), "strict");
    for check in ["false; true", "false | true"] {
        project
            .run(&plan(IMAGE, &format!("checks.red.run = '{check}'")))
            .exits(1);
    }

    project.sh(&format!("{IMAGE_SH} copy ../rootfs sh"));
    pack(&project, "dash");
    assert_eq!(marker_seen(&project, &plan(IMAGE, "")), "dash");
}

#[test]
fn an_image_is_a_grant_and_needs_the_namespace_tier() {
    let Some(project) = project_with_programs("bash") else {
        return;
    };
    pack(&project, "first");
    let file = project.write_plan(&plan(IMAGE, ""));
    for tier in ["landlock", "none"]
        .into_iter()
        .filter(|tier| has_tier(tier))
    {
        let refused = project
            .ropewalk(&["run", file, "--isolation", tier])
            .exits(2);
        refused
            .prints("needs the namespaces tier")
            .prints("ropewalk doctor");
    }
    project.commit(&[(
        "ropewalk.toml",
        "services.db = { image = 'oci:../image', port = 1 }",
    )]);
    project
        .ropewalk(&["run", file])
        .exits(2)
        .prints("`image` is a grant");
}

#[test]
fn a_service_runs_the_command_of_its_own_image() {
    if !can_run("redis-server --version") {
        return;
    }
    let Some(project) = project_with_programs("sh redis-server redis-cli") else {
        return;
    };
    let config =
        r#"{"Entrypoint": ["redis-server"], "Cmd": ["--port", "7000"], "WorkingDir": "/bin"}"#;
    project.sh(&format!("{IMAGE_SH} pack ../image '{config}' ../rootfs"));
    let plan = r#"
        goal = "Use a service from an image"
        services.cache = { image = "oci:../image", ready = "redis-cli -p $PORT ping", env = { PORT = "7000" } }
        checks.uses = { run = "test -x /usr/bin/git; redis-cli -p 7000 save | grep OK", services = ["cache"] }
        packages = [{ id = "one", writes = ["a"], command = "echo new > a" }]
    "#;
    project.run(plan).exits(0);
    project.assert_nothing_is_left();
}

#[test]
fn an_agent_cli_of_the_host_brings_its_interpreter_and_runs_the_images_tools() {
    if !can_run("python3 -V") {
        return;
    }
    let Some(project) = project_with_programs("bash") else {
        return;
    };
    pack(&project, "first");
    // This is a scripted stand-in for the `claude` program.
    let fake = r#"#!/usr/bin/env python3
import json, subprocess, sys
assert "Copy the marker" in sys.stdin.read()
subprocess.run(["bash", "-ec", "read word < /etc/marker; type python3 || echo $word > a"], check=True)
print(json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": "Done"}))
"#;
    project.write("../bin/claude", fake);
    project.sh("chmod +x ../bin/claude");
    let path = format!("{}:/usr/bin:/bin", project.sibling_path("bin").display());
    let project = project
        .with_env("PATH", &path)
        .with_env("ANTHROPIC_API_KEY", "dummy-key");
    let plan = r#"
        goal = "Work in an image"
        worktree.image = "oci:../image"
        agents.coder = { preset = "claude", base_url = "http://provider.invalid" }
        checks.any.run = "true"
        packages = [{ id = "one", task = "Copy the marker", writes = ["a"], agent = "coder" }]
    "#;
    assert_eq!(marker_seen(&project, plan), "first");
}

#[test]
fn an_acp_agent_that_the_image_lacks_comes_from_the_host() {
    let Some(project) = project_with_programs("bash").filter(|_| can_run("python3 -V")) else {
        return;
    };
    project.commit(&[("agent.py", include_str!("../acp/scripted_agent.py"))]);
    pack(&project, "first");
    let plan = r#"
        goal = "Work in an image"
        worktree.image = "oci:../image"
        agents.coder.acp = """python3 agent.py "write('a', open('/etc/marker').read())" """
        checks.any.run = "true"
        packages = [{ id = "one", task = "Copy the marker", writes = ["a"], agent = "coder" }]
    "#;
    assert_eq!(marker_seen(&project, plan), "first");
}

#[test]
fn init_tries_its_commands_in_the_image_of_the_development_container() {
    let Some(project) = project_with_programs("bash") else {
        return;
    };
    // Only the image has this script, which stands in for Bun.
    project.write(
        "../rootfs/bin/bun",
        "#!/bin/bash\n[[ $(</etc/marker) = dev ]]\n",
    );
    project.sh("chmod +x ../rootfs/bin/bun");
    pack(&project, "dev");
    let config = format!("{{\"image\": \"{IMAGE}\"}} // Ours.");
    project.commit(&[
        (".devcontainer.json", &config),
        ("package.json", "{}"),
        ("bun.lock", ""),
    ]);
    let init = project.ropewalk(&["init"]).exits(0);
    init.prints("works  setup of bun")
        .prints("works  check test");
    assert_eq!(
        project.sh("grep ^image ropewalk.toml"),
        format!("image = \"{IMAGE}\"")
    );
}
