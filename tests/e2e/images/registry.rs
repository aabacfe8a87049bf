//! Pulls from a real registry, Debian's `docker-registry`, which the tests start on the loopback.

use super::{IMAGE_SH, marker_seen, pack, plan, project_with_programs};
use crate::harness::{BackgroundProcess, Project, can_run, wait_until};

const ACCOUNT: &str = "ann:dummy-registry-password";
/// The same account, as `htpasswd -B` writes it.
const PASSWORD_FILE: &str = "ann:$2y$04$7qmxZVfrHV78bC3qOp8Pne1BaNq60wXclVeLNtlBeFPJoJey.Da2C";

/// A registry that requires a password.
struct Registry {
    process: BackgroundProcess,
    address: String,
}

impl Registry {
    fn start(project: &Project) -> Self {
        let settings = "version: 0.1
storage: {filesystem: {rootdirectory: ../registry}}
http: {addr: '127.0.0.1:0'}
auth: {htpasswd: {realm: test, path: ../htpasswd}}";
        project.write("../registry.yml", settings);
        project.write("../htpasswd", PASSWORD_FILE);
        let process = project.spawn_sh("exec docker-registry serve ../registry.yml");
        let address = || {
            let log = process.stderr();
            Some(
                log.split_once("listening on ")?
                    .1
                    .split_once('"')?
                    .0
                    .to_owned(),
            )
        };
        wait_until("the registry", || address().is_some());
        let address = address().unwrap();
        Self { process, address }
    }

    /// Pushes an image with this marker as `dev:1`, and returns its digest.
    fn push(&self, project: &Project, marker: &str) -> String {
        let digest = pack(project, marker);
        project.sh(&format!(
            "{IMAGE_SH} push ../image http://{}/v2/dev 1 {ACCOUNT}",
            self.address
        ));
        digest
    }

    /// Stores the password as `docker login` does.
    fn log_in(&self, project: &Project) {
        let config = format!(r#"{{"auths": {{"{}": {{"auth": "%s"}}}}}}"#, self.address);
        project.sh(&format!(
            "mkdir -p ~/.docker; printf '{config}' $(printf {ACCOUNT} | base64) > ~/.docker/config.json"
        ));
    }

    fn image(&self) -> String {
        format!("{}/dev:1", self.address)
    }
}

fn project_with_registry() -> Option<(Project, Registry)> {
    let project = project_with_programs("bash").filter(|_| can_run("docker-registry --version"))?;
    let registry = Registry::start(&project);
    Some((project, registry))
}

#[test]
fn a_tag_is_pulled_with_dockers_password_which_no_command_sees() {
    let Some((project, registry)) = project_with_registry() else {
        return;
    };
    let first = registry.push(&project, "first");
    let image = registry.image();
    project
        .run(&plan(&image, ""))
        .exits(2)
        .prints("docker login");

    registry.log_in(&project);
    let hidden = "checks.hidden = { run = 'test -d ~/.docker; test ! -s ~/.docker/config.json', sandbox.reads = ['~/'] }";
    assert_eq!(marker_seen(&project, &plan(&image, hidden)), "first");
    let missing = format!("{}/dev:2", registry.address);
    project
        .run(&plan(&missing, ""))
        .exits(2)
        .prints("does not have it");

    registry.push(&project, "second");
    assert_eq!(
        marker_seen(&project, &plan(&format!("{image}@{first}"), "")),
        "first"
    );
    assert_eq!(marker_seen(&project, &plan(&image, "")), "second");

    // Without the registry, the digest that was used last stands for the tag.
    registry.process.signal("KILL");
    registry.process.wait();
    let offline = project
        .run(&plan(&image, ""))
        .exits(0)
        .prints("using the cached image");
    assert_eq!(project.file_at(&offline.json()["commit"], "a"), "second");
    project.ropewalk(&["clean"]).exits(0);
    project
        .run(&plan(&image, ""))
        .prints("its registry is not available");
}

#[test]
fn a_credential_helper_is_asked_and_a_layer_that_the_registry_has_damaged_is_refused() {
    let Some((project, registry)) = project_with_registry() else {
        return;
    };
    registry.push(&project, "first");
    let (user, password) = ACCOUNT.split_once(':').unwrap();
    let helper = format!(
        "#!/bin/sh\ncat >/dev/null; echo '{{\"Username\": \"{user}\", \"Secret\": \"{password}\"}}'"
    );
    project.write("../bin/docker-credential-test", helper);
    project.write("../home/.docker/config.json", r#"{"credsStore": "test"}"#);
    project.sh("chmod +x ../bin/*; printf XXXX | dd of=$(find ../registry -name data -size +100k) bs=1 seek=4 conv=notrunc");
    let path = format!("{}:/usr/bin:/bin", project.sibling_path("bin").display());
    let project = project.with_env("PATH", &path);
    project
        .run(&plan(&registry.image(), ""))
        .exits(2)
        .prints("does not match that digest");
}
