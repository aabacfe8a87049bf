//! Tests of which hosts are granted, and of what is copied from the user's settings.

use super::Address;
use crate::fixture::{NODE_MANIFEST, scan, strings};

const MIRROR: &str = "https://m.example/i/";
const DOWNLOAD_HOSTS: [&str; 3] = [
    "static.crates.io",
    "files.pythonhosted.org",
    "sum.golang.org",
];

/// Asserts that the mirror replaces the public registry for a repository with the given files.
/// `setting` names a file or a variable, in whose `value` the word `URL` stands for the mirror.
#[track_caller]
fn assert_uses_mirror(files: &[&str], setting: &str, value: &str) {
    let repository: Vec<_> = files.iter().map(|name| (*name, "")).collect();
    let registries = scan(&repository, &[(setting, &value.replace("URL", MIRROR))]).registries;
    let mut index_hosts = strings(&registries.granted);
    index_hosts.retain(|host| !DOWNLOAD_HOSTS.contains(&host.as_str()));
    assert_eq!(index_hosts, ["m.example"]);
    assert!(
        registries.config_commands[0].contains(MIRROR),
        "{registries:?}"
    );
}

#[test]
fn the_users_mirror_replaces_the_public_registry() {
    let config = "[source.crates-io]\nreplace-with = 'a'\n[source.a]\nregistry = 'sparse+URL'";
    assert_uses_mirror(&["Cargo.toml"], "/home/.cargo/config.toml", config);

    assert_uses_mirror(
        &["package.json"],
        "/home/.npmrc",
        "\u{feff}registry = \"URL\"\r\n",
    );

    let yarn = ["package.json", "yarn.lock"];
    assert_uses_mirror(&yarn, "/home/.yarnrc", "registry \"URL\"");
    assert_uses_mirror(&yarn, "/home/.yarnrc.yml", "npmRegistryServer: 'URL'");

    let settings = "<settings><mirrors><!-- <mirror><url>https://old.example</url></mirror> -->\
        <mirror><url>https://other.example</url><mirrorOf>snapshots</mirrorOf></mirror>\
        <mirror><mirrorOf>*</mirrorOf><url> URL </url></mirror></mirrors></settings>";
    assert_uses_mirror(&["pom.xml"], "/home/.m2/settings.xml", settings);
    let config = "---\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"URL\"\n";
    assert_uses_mirror(&["Gemfile"], "/home/.bundle/config", config);

    let pip = ["setup.py"];
    assert_uses_mirror(
        &pip,
        "/home/.config/pip/pip.conf",
        "[global]\nindex_url =\n  URL",
    );
    assert_uses_mirror(&pip, "PIP_INDEX_URL", "URL");

    let uv = ["pyproject.toml", "uv.lock"];
    assert_uses_mirror(
        &uv,
        "/etc/uv/uv.toml",
        "[[index]]\nurl = 'URL'\ndefault = true",
    );
    assert_uses_mirror(&uv, "UV_DEFAULT_INDEX", "ours=URL");

    assert_uses_mirror(&["go.mod"], "/home/.config/go/env", "GOPROXY=URL,direct");
}

#[test]
fn no_credential_is_copied_from_a_url() {
    for url in [
        "https://me:S3CRET@m.example/i/",
        "https://S3CRET@m.example/i/",
        "https://m.example/i/?token=S3CRET",
        "https://m.example/S3CRET0123456789ab/i/",
        "https://S3CRET/x@m.example/i/",
        "https://S3CRET#x@m.example/i/",
    ] {
        let found = scan(
            &[("setup.py", ""), ("tests.py", "")],
            &[("PIP_INDEX_URL", url)],
        );
        let everything = format!("{found:?}").to_lowercase();
        assert!(!everything.contains("s3cret"), "{found:?}");
        assert_eq!(found.notes.len(), 1, "{url}");
    }
}

#[test]
fn a_grant_for_this_machine_names_one_port() {
    for (url, host) in [
        ("http://localhost/", "localhost:80"),
        ("http://127.0.0.1:4873", "127.0.0.1:4873"),
    ] {
        assert_eq!(Address::parse(url).unwrap().host.to_string(), host);
    }
}

#[test]
fn hosts_that_the_repository_names_are_only_suggested() {
    let npmrc = "registry=http://localhost:4873\n@a:registry=https://*.example\n";
    let requirements = "--extra-index-url https://wheels.example/simple\nsix\n";
    let repository = [
        ("package.json", NODE_MANIFEST),
        (".npmrc", npmrc),
        ("requirements.txt", requirements),
    ];
    let registries = scan(&repository, &[]).registries;
    assert_eq!(
        strings(&registries.granted),
        ["registry.npmjs.org", "pypi.org", "files.pythonhosted.org"]
    );
    assert_eq!(
        strings(&registries.suggested),
        ["localhost:4873", "wheels.example"]
    );
    assert!(registries.config_commands.is_empty());
}
