//! Implements [`Forge`] with GitHub's REST API.

mod credentials;
mod server;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, LOCATION, USER_AGENT};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::ForgeError;
use crate::forge::{
    ConnectOptions, Forge, ForgeKind, NewPullRequest, PullRequest, PullRequestUpdate,
};
use crate::host::Host;

const NAME: &str = "GitHub";
/// GitHub itself gives up on a request after ten seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// GitHub asks clients to wait this long when a rate limit's response names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(60);
/// GitHub counts its rate limits by the hour.
const MAX_PAUSE: Duration = Duration::from_hours(1);

/// A host that has one of these words in its name runs another forge.
const OTHER_FORGE_WORDS: [&str; 7] = [
    "gitlab",
    "bitbucket",
    "codeberg",
    "gitea",
    "forgejo",
    "sourcehut",
    "visualstudio",
];
const OTHER_FORGE_DOMAINS: [&str; 2] = ["dev.azure.com", "sr.ht"];

pub(crate) const KIND: ForgeKind = ForgeKind {
    name: NAME,
    server_hint: "for GitHub Enterprise, set GITHUB_API_URL to the address of that server's API",
    request_hint: "check that the token may write pull requests, and any GITHUB_API_URL",
    recognizes,
    validate_remote: |remote| RepositoryName::of_remote(remote).map(drop),
    new_client,
};

/// Any host may be a GitHub Enterprise server, unless its name shows that it runs another forge.
fn recognizes(host: Option<&Host>) -> bool {
    let Some(host) = host else { return true };
    let is_other_forge = OTHER_FORGE_WORDS.iter().any(|word| host.has_word(word))
        || OTHER_FORGE_DOMAINS
            .iter()
            .any(|domain| host.is_in_domain(domain));
    host.has_word("github") || !is_other_forge
}

fn new_client(options: ConnectOptions) -> Result<Box<dyn Forge>, ForgeError> {
    let repository = RepositoryName::of_remote(&options.remote.configured)?;
    let (server, token) = credentials::find(&options)?;
    if options.push_remote != options.remote && !server.serves(&options.push_remote) {
        return Err(ForgeError::ForkOnOtherServer {
            fork: options.push_remote.configured,
            remote: options.remote.configured,
        });
    }
    let RepositoryName { owner, name } = &repository;
    let pulls_url = format!("{}/repos/{owner}/{name}/pulls", server.api_url());
    let pulls_url = Url::parse(&pulls_url).map_err(|_| ForgeError::InvalidApiUrl {
        forge: NAME,
        url: server.api_url().to_owned(),
    })?;
    Ok(Box::new(GitHub {
        head_repository: RepositoryName::of_remote(&options.push_remote.configured)?,
        http: options.http,
        pulls_url,
        repository,
        token,
    }))
}

/// The owner and the name that identify a repository on GitHub.
#[derive(Debug, PartialEq, Eq)]
struct RepositoryName {
    owner: String,
    name: String,
}

impl RepositoryName {
    /// Takes the last two parts of a remote's path, in any of the forms that git accepts.
    fn of_remote(remote: &str) -> Result<Self, ForgeError> {
        let path = remote.trim_end_matches('/');
        let mut parts = path.strip_suffix(".git").unwrap_or(path).rsplit(['/', ':']);
        if let Some(name) = parts.next().filter(|part| is_valid_name(part))
            && let Some(owner) = parts.next().filter(|part| is_valid_name(part))
        {
            return Ok(Self {
                owner: owner.to_owned(),
                name: name.to_owned(),
            });
        }
        Err(ForgeError::NoRepository {
            forge: NAME,
            remote: remote.to_owned(),
        })
    }
}

/// The name goes into the API's URL, so it must not be `..` or hold characters that need escaping.
fn is_valid_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    !name.trim_matches('.').is_empty() && name.chars().all(is_allowed)
}

/// A client for one repository's pull requests.
struct GitHub {
    http: reqwest::Client,
    pulls_url: Url,
    repository: RepositoryName,
    /// The repository that has the branches, which is a fork unless it is `repository`.
    head_repository: RepositoryName,
    token: String,
}

/// A pull request as the API describes it. Only its address is needed in every case.
#[derive(Deserialize)]
struct PullRequestJson {
    html_url: String,
    #[serde(default)]
    number: u64,
    #[serde(default)]
    state: String,
    body: Option<String>,
    #[serde(default)]
    head: BranchJson,
    #[serde(default)]
    base: BranchJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BranchJson {
    #[serde(rename = "ref")]
    name: String,
    sha: String,
}

#[async_trait]
impl Forge for GitHub {
    async fn find_pull_request(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        let mut url = self.pulls_url.clone();
        url.query_pairs_mut()
            .append_pair("head", &format!("{}:{branch}", self.head_repository.owner))
            .append_pair("state", "all");
        // The list has the newest first.
        let listed: Vec<PullRequestJson> = self.call(url, |url| self.http.get(url)).await?;
        let of_branch = listed.into_iter().filter(|pull| pull.head.name == branch);
        let found = of_branch.map(|pull| PullRequest {
            url: pull.html_url,
            number: pull.number,
            is_open: pull.state != "closed",
            body: pull.body.unwrap_or_default(),
            head_commit: pull.head.sha,
            base: pull.base.name,
        });
        Ok(found.min_by_key(|pull| !pull.is_open))
    }

    async fn open_pull_request(&self, new: &NewPullRequest<'_>) -> Result<String, ForgeError> {
        let mut body = json!({
            "title": new.title,
            "body": new.body,
            "head": new.head,
            "base": new.base,
            "draft": new.is_draft,
        });
        let RepositoryName { owner, name } = &self.head_repository;
        if self.head_repository != self.repository {
            body["head"] = format!("{owner}:{}", new.head).into();
            // The owner alone does not identify a fork in the same organization.
            if *owner == self.repository.owner {
                body["head_repo"] = format!("{owner}/{name}").into();
            }
        }
        let url = self.pulls_url.clone();
        let opened: PullRequestJson = self.call_with_body(Method::POST, url, &body).await?;
        Ok(opened.html_url)
    }

    async fn update_pull_request(
        &self,
        existing: &PullRequest,
        update: &PullRequestUpdate<'_>,
    ) -> Result<(), ForgeError> {
        let mut body = json!({ "body": update.body });
        if let Some(base) = update.base {
            body["base"] = base.into();
        }
        let mut url = self.pulls_url.clone();
        url.set_path(&format!("{}/{}", self.pulls_url.path(), existing.number));
        let _: Value = self.call_with_body(Method::PATCH, url, &body).await?;
        Ok(())
    }
}

impl GitHub {
    async fn call_with_body<T: DeserializeOwned>(
        &self,
        method: Method,
        url: Url,
        body: &Value,
    ) -> Result<T, ForgeError> {
        let request_to = |url| {
            self.http
                .request(method.clone(), url)
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string())
        };
        self.call(url, request_to).await
    }

    /// Sends a request, follows at most one redirect, and parses the response.
    async fn call<T: DeserializeOwned>(
        &self,
        url: Url,
        request_to: impl Fn(Url) -> RequestBuilder,
    ) -> Result<T, ForgeError> {
        let mut response = self.send(request_to(url)).await?;
        if let Some(url) = same_origin_redirect(&response) {
            response = self.send(request_to(url)).await?;
        }
        let status = response.status();
        let headers = response.headers().clone();
        let body = response.bytes().await.map_err(no_answer)?;
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(no_answer);
        }
        if status.is_server_error() {
            return Err(no_answer(status.to_string()));
        }

        let message = error_message(&body);
        let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::FORBIDDEN && message.contains("rate limit"));
        if is_rate_limited {
            let pause = rate_limit_pause(&headers, SystemTime::now());
            return Err(ForgeError::RateLimited {
                forge: NAME,
                pause,
                message,
            });
        }
        Err(ForgeError::Refused {
            forge: NAME,
            status,
            message,
            // GitHub answers 422 for many reasons, and one is that the pull request exists.
            may_be_duplicate: status == StatusCode::UNPROCESSABLE_ENTITY,
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ForgeError> {
        let request = request
            .bearer_auth(&self.token)
            .header(ACCEPT, "application/vnd.github+json")
            .header("X-GitHub-Api-Version", "2022-11-28")
            .header(USER_AGENT, concat!("ropewalk/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIMEOUT);
        request.send().await.map_err(no_answer)
    }
}

fn no_answer(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ForgeError {
    ForgeError::NoAnswer {
        forge: NAME,
        source: source.into(),
    }
}

/// Returns the new URL of a renamed repository. A redirect to another server is ignored, so that
/// the token is not sent there.
fn same_origin_redirect(response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let url = response.url().join(location).ok()?;
    (url.origin() == response.url().origin()).then_some(url)
}

/// Reads from a response's headers how long a rate limit lasts.
fn rate_limit_pause(headers: &HeaderMap, now: SystemTime) -> Duration {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let until_reset = || {
        if number("x-ratelimit-remaining")? > 0 {
            return None;
        }
        let reset = Duration::from_secs(number("x-ratelimit-reset")?);
        reset.checked_sub(now.duration_since(UNIX_EPOCH).ok()?)
    };
    let retry_after = number("retry-after").map(Duration::from_secs);
    retry_after
        .or_else(until_reset)
        .unwrap_or(DEFAULT_PAUSE)
        .min(MAX_PAUSE)
}

/// Joins the `message` of an error response with the messages in its `errors`.
fn error_message(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut messages = Vec::new();
    if let Some(message) = body["message"].as_str() {
        messages.push(message.to_owned());
    }
    for error in body["errors"].as_array().into_iter().flatten() {
        match error["message"].as_str() {
            Some(message) => messages.push(message.to_owned()),
            None => messages.push(error.to_string()),
        }
    }
    messages.join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_lasts_as_long_as_github_says_or_else_a_minute() {
        let now = UNIX_EPOCH + Duration::from_secs(1000);
        for (name, value, seconds) in [
            ("retry-after", "7", 7),
            ("x-ratelimit-remaining", "0", 300),
            ("x-ratelimit-remaining", "4999", 60),
            ("retry-after", "99999999999", 3600),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-ratelimit-reset", "1300".parse().unwrap());
            headers.insert(name, value.parse().unwrap());
            assert_eq!(rate_limit_pause(&headers, now).as_secs(), seconds);
        }
    }

    #[test]
    fn every_form_of_a_remote_gives_the_same_repository_name() {
        let expected = RepositoryName {
            owner: "acme".into(),
            name: "shop.js".into(),
        };
        for remote in [
            "https://github.com/acme/shop.js/",
            "git@github.com:acme/shop.js.git",
            "ssh://git@host:22/acme/shop.js",
        ] {
            assert_eq!(RepositoryName::of_remote(remote).unwrap(), expected);
        }
        for remote in ["shop", "https://host/../shop", "https://host/acme/shop?x=1"] {
            assert!(RepositoryName::of_remote(remote).is_err(), "{remote}");
        }
    }
}
