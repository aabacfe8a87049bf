//! What a caller supplies in order to get a client.

use crate::host::RemoteUrl;
use crate::kind::ForgeKind;

/// Reads an environment variable, such as the one that holds a token.
pub type Variable<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What [`crate::connect`] needs in order to make a client for a remote.
pub struct ConnectOptions<'a> {
    /// The repository that has the issues and the pull requests.
    pub remote: RemoteUrl,
    /// The repository that has their branches. It is `remote` itself, or a fork of it.
    pub push_remote: RemoteUrl,
    /// Servers that are tried before those that environment variables name.
    pub servers: &'a [ServerConfig],
    /// Whether a user's own command is asking, so that the user's sign-in may be used. A daemon
    /// uses only the tokens and servers that it was configured with.
    pub is_for_user: bool,
    /// An HTTP client that neither follows redirects nor repeats requests.
    pub http: reqwest::Client,
    /// Reads an environment variable.
    pub variable: Variable<'a>,
}

/// Says which kind of forge a server is, and where its token is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerConfig {
    /// The software that the server runs.
    pub kind: ForgeKind,
    /// The address of the server's web pages, such as `https://git.example.com`.
    pub url: String,
    /// The environment variable that holds the token for this server.
    pub token_env: String,
}
