//! Which forge and which token a remote gets. These tests send no request.

use ropewalk_forges::{Forge, ForgeError, ForgeKind, ServerConfig};

use crate::helpers::{Checkout, connect_with, mocks};

/// Each token's value is the name of its variable.
fn connect(
    remote: &str,
    servers: &[ServerConfig],
    urls: &[(&'static str, &str)],
) -> Result<Box<dyn Forge>, ForgeError> {
    let tokens =
        ["GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN", "WEB_TOKEN"].map(|name| (name, name));
    let variables: Vec<_> = tokens
        .iter()
        .chain(urls)
        .map(|(name, value)| (*name, (*value).to_owned()))
        .collect();
    connect_with([remote, remote], servers, &variables)
}

#[test]
fn a_remote_gets_only_the_token_of_its_own_server() {
    let servers = [ServerConfig {
        kind: ForgeKind::GitHub,
        url: "https://web.example.com".to_owned(),
        token_env: "WEB_TOKEN".to_owned(),
    }];
    let urls = [
        ("GITLAB_HOST", "code.example.com"),
        ("GITEA_URL", "https://code.example.com:3000/tea/"),
    ];
    for (remote, expected) in [
        ("https://github.com/acme/shop", Some("GITHUB_TOKEN")),
        ("https://web.example.com/acme/shop", Some("WEB_TOKEN")),
        (
            "https://code.example.com/acme/web/shop",
            Some("GITLAB_TOKEN"),
        ),
        (
            "https://code.example.com:3000/tea/acme/shop",
            Some("GITEA_TOKEN"),
        ),
        ("https://code.example.com:3000/acme/shop", None),
        ("https://code.example.com.example.org/acme/shop", None),
        ("https://code.example.com@example.org/acme/shop", None),
        ("https://gitlab.com/acme/shop", None),
        ("https://codeberg.org/acme/shop", None),
        ("https://git.sr.ht/acme/shop", None),
    ] {
        let forge = connect(remote, &servers, &urls).ok();
        let token = forge.map(|forge| forge.git_credentials().environment().pop().unwrap().1);
        assert_eq!(token.as_deref(), expected, "{remote}");
    }
    let public = connect("git@gitlab.com:acme/web/shop.git", &[], &[]).unwrap();
    assert_eq!(
        (public.kind(), public.repository()),
        (ForgeKind::GitLab, "acme/web/shop")
    );
}

#[test]
fn git_is_given_the_token_only_for_the_forges_own_address() {
    let [(mock, _root), _] = mocks();
    let checkout = Checkout::new(&mock);
    let forge = connect("https://github.com/acme/shop", &[], &[]).unwrap();
    for (url, is_given) in [
        ("https://github.com/acme/shop", true),
        ("http://github.com", false),
        ("https://example.com", false),
    ] {
        let script = format!("echo url={url} | git credential fill");
        let output = checkout.run(&script, &forge.git_credentials().environment());
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).contains("password=GITHUB_TOKEN"),
            is_given,
            "{url}"
        );
    }
}
