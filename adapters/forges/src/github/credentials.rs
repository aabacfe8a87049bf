//! Chooses the GitHub server for a remote, and finds a token that belongs to that server.
//!
//! A token is sent only to its own server. `GITHUB_TOKEN` belongs to the server that
//! `GITHUB_API_URL` names, which is github.com by default. The other variables belong to the hosts
//! that GitHub's own program, `gh`, uses them for.

use std::process::{Command, Stdio};

use super::NAME;
use super::server::{PUBLIC_API_URL, PUBLIC_HOST, Server};
use crate::error::ForgeError;
use crate::host::{Host, RemoteUrl};
use crate::options::{ConnectOptions, Variable};

const TOKEN_VARIABLE: &str = "GITHUB_TOKEN";
const CLOUD_VARIABLES: [&str; 1] = ["GH_TOKEN"];
const ENTERPRISE_VARIABLES: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];

/// Returns the server that has the remote, and a token for it. This function may block.
pub(super) fn find(options: &ConnectOptions<'_>) -> Result<(Server, String), ForgeError> {
    let variable = options.variable;
    let api_url = variable("GITHUB_API_URL").unwrap_or_else(|| PUBLIC_API_URL.to_owned());
    let server_url = variable("GITHUB_SERVER_URL");
    let server = Server::new(&api_url, server_url.as_deref()).ok_or(ForgeError::InvalidApiUrl {
        forge: NAME,
        url: api_url,
    })?;
    let is_configured = server.serves(&options.remote);

    if !options.is_for_user {
        if !is_configured {
            return Err(server.refuse(&options.remote));
        }
        let token = variable(TOKEN_VARIABLE).ok_or(ForgeError::MissingToken {
            variable: TOKEN_VARIABLE.to_owned(),
        })?;
        return Ok((server, token));
    }

    let host = match server.main_host() {
        Some(host) if is_configured => Some(host.to_owned()),
        // A proxy on this machine stands in for the remote's own server.
        None => Some(real_host(&options.remote).unwrap_or_else(|| PUBLIC_HOST.to_owned())),
        Some(_) => real_host(&options.remote),
    };
    let Some(host) = host else {
        return Err(server.refuse(&options.remote));
    };
    let token = token_in_environment(&host, is_configured, variable)
        .or_else(|| token_from_gh(&host))
        .ok_or_else(|| not_signed_in(&host, is_configured))?;
    if is_configured {
        return Ok((server, token));
    }
    let own_server =
        Server::at(&format!("https://{host}")).ok_or_else(|| server.refuse(&options.remote))?;
    Ok((own_server, token))
}

/// Returns the name of the remote's server, after resolving the user's aliases for it.
fn real_host(remote: &RemoteUrl) -> Option<String> {
    let host = Host::of_remote(&remote.expanded).or_else(|| Host::of_remote(&remote.configured))?;
    let name = host.resolve_ssh_alias().unwrap_or(host.name);
    match name.as_str() {
        "ssh.github.com" | "www.github.com" => Some(PUBLIC_HOST.to_owned()),
        _ => Some(name),
    }
}

/// `is_configured` says that `host` is the server that `GITHUB_API_URL` stands for.
fn token_in_environment(host: &str, is_configured: bool, variable: Variable<'_>) -> Option<String> {
    let is_named = match variable("GH_HOST") {
        Some(named) => named.eq_ignore_ascii_case(host),
        None => is_configured,
    };
    let of_gh: &[&str] = if host == PUBLIC_HOST || (is_named && host.ends_with(".ghe.com")) {
        &CLOUD_VARIABLES
    } else if is_named {
        &ENTERPRISE_VARIABLES
    } else {
        &[]
    };
    let names = of_gh.iter().copied();
    names
        .chain(is_configured.then_some(TOKEN_VARIABLE))
        .find_map(variable)
}

/// Asks `gh` for the token with which the user has signed in to `host`.
fn token_from_gh(host: &str) -> Option<String> {
    let mut gh = Command::new("gh");
    // With one of these set, `gh` would print it for hosts that it does not belong to.
    for name in [
        &CLOUD_VARIABLES[..],
        &ENTERPRISE_VARIABLES,
        &[TOKEN_VARIABLE],
    ]
    .concat()
    {
        gh.env_remove(name);
    }
    let output = gh
        .args(["auth", "token", "--hostname", host])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let token = String::from_utf8(output.stdout).ok()?.trim().to_owned();
    (output.status.success() && !token.is_empty()).then_some(token)
}

fn not_signed_in(host: &str, is_configured: bool) -> ForgeError {
    let variables = if is_configured {
        TOKEN_VARIABLE
    } else {
        "GITHUB_TOKEN together with that server's GITHUB_API_URL"
    };
    let mut hint = format!("run `gh auth login --hostname {host}`, or set {variables}");
    if host != PUBLIC_HOST {
        hint.push_str("; if the server is not GitHub, set GITLAB_URL or GITEA_URL to its address");
    }
    ForgeError::NotSignedIn {
        host: host.to_owned(),
        hint,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every token variable is set, and its value is its own name.
    fn all_tokens(name: &str) -> Option<String> {
        name.ends_with("TOKEN").then(|| name.to_owned())
    }

    fn all_tokens_and_a_host(name: &str) -> Option<String> {
        all_tokens(name).or_else(|| (name == "GH_HOST").then(|| "code.example.com".to_owned()))
    }

    #[test]
    fn a_variable_is_used_only_for_the_host_that_it_belongs_to() {
        let plain: Variable = &all_tokens;
        let with_host: Variable = &all_tokens_and_a_host;
        for (host, is_configured, variable, expected) in [
            ("github.com", true, plain, Some("GH_TOKEN")),
            ("github.com", false, with_host, Some("GH_TOKEN")),
            ("code.example.com", false, plain, None),
            ("other.ghe.com", false, plain, None),
            ("code.example.com", true, plain, Some("GH_ENTERPRISE_TOKEN")),
            (
                "code.example.com",
                false,
                with_host,
                Some("GH_ENTERPRISE_TOKEN"),
            ),
            ("other.example.com", false, with_host, None),
            ("other.example.com", true, with_host, Some("GITHUB_TOKEN")),
        ] {
            let token = token_in_environment(host, is_configured, variable);
            assert_eq!(token.as_deref(), expected, "{host} {is_configured}");
        }
    }
}
