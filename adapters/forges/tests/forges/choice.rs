//! Which forge and which token a remote gets. These tests send no request.

use std::cell::Cell;

use ropewalk_forges::{Forge, ForgeKind, ServerConfig};

use crate::helpers::connect_reading;

/// Returns the client, and the name of the variable that it took its token from.
fn connect(
    remote: &str,
    servers: &[ServerConfig],
    urls: &[(&str, &str)],
) -> Option<(Box<dyn Forge>, &'static str)> {
    let token = Cell::new("");
    let variable = |name: &str| {
        let tokens = ["GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN", "WEB_TOKEN"];
        if let Some(found) = tokens.into_iter().find(|token| *token == name) {
            assert_eq!(token.replace(found), "", "a second token was read");
            return Some("dummy-token".to_owned());
        }
        Some(urls.iter().find(|(key, _)| *key == name)?.1.to_owned())
    };
    let forge = connect_reading([remote, remote], servers, &variable).ok()?;
    Some((forge, token.get()))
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
        let token = connect(remote, &servers, &urls).map(|(_, token)| token);
        assert_eq!(token, expected, "{remote}");
    }
    let (public, _) = connect("git@gitlab.com:acme/web/shop.git", &[], &[]).unwrap();
    assert_eq!(
        (public.kind(), public.repository()),
        (ForgeKind::GitLab, "acme/web/shop")
    );
}
