//! Lets git authenticate to a forge with the token of the forge's API.

use reqwest::Url;

use crate::kind::ForgeKind;

const TOKEN_VARIABLE: &str = "ROPEWALK_GIT_TOKEN";

/// A token, and the one server that git may send it to. It does not apply to SSH remotes.
#[derive(Clone)]
pub struct GitCredentials {
    origin: String,
    username: &'static str,
    token: String,
}

impl GitCredentials {
    pub(crate) fn new(kind: ForgeKind, server: &Url, token: &str) -> Self {
        Self {
            origin: server.origin().ascii_serialization(),
            username: match kind {
                ForgeKind::GitHub => "x-access-token",
                ForgeKind::GitLab | ForgeKind::Gitea => "oauth2",
            },
            token: token.to_owned(),
        }
    }

    /// Returns the environment variables for a git command that contacts the forge. They replace
    /// any `GIT_CONFIG_COUNT`, and they keep the token out of files and command lines.
    ///
    /// They set a credential helper for the forge's address. An `http.extraHeader` would not do,
    /// because git keeps sending that after a redirect to another server.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let key = format!("credential.{}.helper", self.origin);
        let helper = format!(
            r#"!f() {{ [ "$1" != get ] || printf 'username={}\npassword=%s\n' "${TOKEN_VARIABLE}"; }}; f"#,
            self.username
        );
        vec![
            ("GIT_CONFIG_COUNT", "2".to_owned()),
            // An empty value turns off the user's own helpers, which would store the token.
            ("GIT_CONFIG_KEY_0", key.clone()),
            ("GIT_CONFIG_VALUE_0", String::new()),
            ("GIT_CONFIG_KEY_1", key),
            ("GIT_CONFIG_VALUE_1", helper),
            (TOKEN_VARIABLE, self.token.clone()),
        ]
    }
}
