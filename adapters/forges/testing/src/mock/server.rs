//! Accepts a mock's connections, and applies faults, the token, ETags and the rate limit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::TcpListener;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use super::http::{Request, Response};
use super::state::{Fault, State};
use super::{github, gitlab};

/// The only token that a mock accepts.
pub const MOCK_TOKEN: &str = "dummy-forge-token";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Service {
    GitHub,
    GitLab,
}

pub(super) fn serve_api(service: Service, listener: TcpListener, state: &Mutex<State>) {
    let mut stalled = Vec::new();
    for socket in listener.incoming().flatten() {
        let Some(request) = Request::read(&socket) else {
            continue;
        };
        let mut state = state.lock().unwrap();
        state.methods.push(request.method.clone());
        let mut fault = state.faults.pop_front();
        let is_comments = |last: &String| last == "comments" || last == "notes";
        if request.method == "POST" && request.segments.last().is_some_and(is_comments) {
            fault = fault.or_else(|| state.comment_faults.pop_front());
        }
        let response = match fault {
            Some(Fault::Fail) => Response::error(502, "Server Error"),
            Some(Fault::RateLimit) => rate_limited(service).with_header("retry-after", 1),
            Some(Fault::Redirect) => Response::error(307, "Moved Permanently").with_header(
                "location",
                format!("{}{}", state.link_origin, request.target),
            ),
            Some(Fault::Oversized) => Response::text(200, &" ".repeat(40 << 20)),
            Some(Fault::HangUp | Fault::Stall) | None => respond(service, &mut state, &request),
        };
        drop(state);
        match fault {
            Some(Fault::HangUp) => {}
            Some(Fault::Stall) => stalled.push(socket),
            _ => response.write(&socket),
        }
    }
}

/// Serves the logs of GitHub's jobs, which GitHub keeps on another server than its API.
pub(super) fn serve_logs(listener: TcpListener, state: &Mutex<State>) {
    for socket in listener.incoming().flatten() {
        let Some(request) = Request::read(&socket) else {
            continue;
        };
        let mut state = state.lock().unwrap();
        state
            .log_server_authorizations
            .push(request.header("authorization").map(str::to_owned));
        let response = match state.job_log(&request.segments[0]) {
            Some(log) => Response::text(200, log),
            None => Response::text(404, ""),
        };
        drop(state);
        response.write(&socket);
    }
}

fn respond(service: Service, state: &mut State, request: &Request) -> Response {
    let is_github = service == Service::GitHub;
    if is_github && request.header("user-agent").is_none() {
        return Response::error(403, "Request forbidden by administrative rules.");
    }
    if request.header("authorization") != Some(&format!("Bearer {MOCK_TOKEN}")) {
        return Response::error(
            401,
            if is_github {
                "Bad credentials"
            } else {
                "401 Unauthorized"
            },
        );
    }
    let response = if state.counted_requests >= state.rate_limit {
        rate_limited(service)
    } else {
        let found = if is_github {
            github::respond(state, request)
        } else {
            gitlab::respond(state, request)
        };
        let response = apply_etag(
            request,
            found.unwrap_or_else(|| Response::error(404, "Not Found")),
        );
        // GitHub does not count a 304 against its limit, but GitLab counts every request.
        state.counted_requests += u64::from(!is_github || response.status != 304);
        response
    };
    let prefix = if is_github {
        "x-ratelimit"
    } else {
        "ratelimit"
    };
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    response
        .with_header(
            &format!("{prefix}-remaining"),
            state.rate_limit.saturating_sub(state.counted_requests),
        )
        .with_header(&format!("{prefix}-reset"), now + 600)
}

fn apply_etag(request: &Request, response: Response) -> Response {
    if request.method != "GET" || response.status != 200 {
        return response;
    }
    let mut hasher = DefaultHasher::new();
    response.body.hash(&mut hasher);
    let etag = format!(r#"W/"{:x}""#, hasher.finish());
    if request.header("if-none-match") == Some(&etag) {
        Response::text(304, "").with_header("etag", etag)
    } else {
        response.with_header("etag", etag)
    }
}

fn rate_limited(service: Service) -> Response {
    match service {
        Service::GitHub => Response::error(403, "API rate limit exceeded"),
        Service::GitLab => Response::text(429, "Retry later\n"),
    }
}
