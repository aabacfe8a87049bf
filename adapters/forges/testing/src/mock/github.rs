//! A mock of the endpoints of GitHub's API that Ropewalk uses.

use serde_json::{Value, json};

use super::http::{Request, Response};
use super::state::{Action, Check, Event, Issue, Pull, State, Subject, time_of};
use crate::test_forge::BOT;

const MAX_BODY_CHARS: usize = 65_536;
const DEFAULT_PAGE_SIZE: usize = 30;

/// Returns `None` for anything that does not exist.
pub(super) fn respond(state: &mut State, request: &Request) -> Option<Response> {
    let path: Vec<&str> = request.segments.iter().map(String::as_str).collect();
    match (
        request.method.as_str(),
        path.strip_prefix(&["api", "v3"]).unwrap_or(&path),
    ) {
        ("GET", ["user"]) => Some(Response::json(200, user(state, BOT))),
        ("POST", _) if matches!(path[..], ["graphql"] | ["api", "graphql"]) => {
            Some(issue_edits(state, request))
        }
        (_, ["repos", owner, name, rest @ ..]) => {
            let repository = format!("{owner}/{name}");
            state.git_directory(&repository).exists().then_some(())?;
            respond_in(state, request, &repository, rest)
        }
        _ => None,
    }
}

fn respond_in(
    state: &mut State,
    request: &Request,
    repository: &str,
    path: &[&str],
) -> Option<Response> {
    let origin = state.link_origin.clone();
    let page = |key, items| request.page(&origin, DEFAULT_PAGE_SIZE, key, items);
    let is_open = match request.parameter("state") {
        Some("all") => None,
        Some("closed") => Some(false),
        Some("open") | None => Some(true),
        Some(_) => return Some(invalid_field("state", "invalid")),
    };
    // Issues and pull requests share their numbers.
    let number = path
        .get(1)
        .and_then(|number| number.parse().ok())
        .unwrap_or(0);
    let (issue_index, pull_index) = (
        state.issue_index(repository, number),
        state.pull_index(repository, number),
    );
    let subject = issue_index
        .or(pull_index)
        .map(|_| (repository.to_owned(), number, pull_index.is_some()));
    let events = |state: &State, to_json: fn(&State, &Event) -> Option<Value>| {
        let items = state
            .events_of(subject.as_ref()?)
            .filter_map(|event| to_json(state, event));
        Some(page(None, items.collect()))
    };
    if let Some(refusal) = refuse_long_body(request) {
        return Some(refusal);
    }
    Some(match (request.method.as_str(), path) {
        ("GET", ["collaborators", login, "permission"]) => {
            let (_, can_write) = state.users.iter().find(|(name, _)| name == login)?;
            let permission = if *can_write { "write" } else { "read" };
            Response::json(
                200,
                json!({ "permission": permission, "user": user(state, login) }),
            )
        }
        ("GET", ["issues"]) => {
            let issues = state.matching_issues(repository, is_open, request.parameter("labels"));
            page(
                None,
                issues
                    .into_iter()
                    .map(|found| issue(state, found))
                    .collect(),
            )
        }
        ("GET", ["issues", _]) => Response::json(200, issue(state, &state.issues[issue_index?])),
        ("GET", ["issues", _, "events"]) => events(state, issue_event)?,
        ("GET", ["issues", _, "comments"]) => events(state, comment)?,
        ("POST", ["issues", _, "comments"]) | ("PATCH", ["issues", "comments", _])
            if request.field("body").is_none_or(str::is_empty) =>
        {
            invalid_field("body", "missing_field")
        }
        ("POST", ["issues", _, "comments"]) => {
            state.record(
                subject.clone()?,
                BOT,
                Action::Comment(request.field("body")?.to_owned()),
            );
            Response::json(201, comment(state, state.events.last()?)?)
        }
        ("PATCH", ["issues", "comments", id]) => {
            let index = state
                .events
                .iter()
                .position(|event| event.id.to_string() == *id && event.subject.0 == repository)?;
            let Action::Comment(body) = &mut state.events[index].action else {
                return None;
            };
            *body = request.field("body")?.to_owned();
            Response::json(200, comment(state, &state.events[index])?)
        }
        ("GET", ["pulls"]) => {
            let mut listed = Vec::new();
            for index in (0..state.pulls.len()).rev() {
                let found = &state.pulls[index];
                if found.repository == repository
                    && is_open.is_none_or(|is_open| is_open == found.is_open)
                    && request
                        .parameter("head")
                        .is_none_or(|head| head == head_label(found))
                {
                    state.follow_branch(index);
                    listed.push(pull(&state.pulls[index]));
                }
            }
            page(None, listed)
        }
        ("POST", ["pulls"]) => create_pull(state, request, repository),
        ("GET", ["pulls", _]) => {
            let mergeable = state.is_mergeable(pull_index?);
            let mut found = pull(&state.pulls[pull_index?]);
            found["mergeable"] = mergeable.into();
            Response::json(200, found)
        }
        ("PATCH", ["pulls", _]) => {
            if request
                .field("base")
                .is_some_and(|base| state.tip(repository, base).is_none())
            {
                return Some(invalid_field("base", "invalid"));
            }
            let found = &mut state.pulls[pull_index?];
            found.body = request.field("body").unwrap_or(&found.body).to_owned();
            found.base = request.field("base").unwrap_or(&found.base).to_owned();
            Response::json(200, pull(found))
        }
        ("GET", ["pulls", _, "reviews"]) => events(state, review)?,
        ("GET", ["pulls", _, "comments"]) => events(state, line_comment)?,
        ("GET", ["commits", commit, "status"]) => page(
            Some("statuses"),
            state
                .latest_checks(repository, commit)
                .into_iter()
                .filter_map(status)
                .collect(),
        ),
        ("GET", ["commits", _, "check-runs"]) if state.has_fine_grained_token => {
            Response::error(403, "Resource not accessible by personal access token")
        }
        // Each job has a workflow run of its own, with the same id.
        ("GET", ["actions", "runs"]) => {
            let checks = state.latest_checks(repository, request.parameter("head_sha")?);
            let jobs = checks.into_iter().filter(|check| check.log.is_some());
            let runs = jobs.map(|job| json!({ "id": job.id }));
            page(Some("workflow_runs"), runs.collect())
        }
        ("GET", ["actions", "runs", id, "jobs"]) => {
            let check = state.checks.iter().find(|job| job.id.to_string() == *id)?;
            let job = json!({ "id": check.id, "name": check.name, "conclusion": outcome(check) });
            page(Some("jobs"), vec![job])
        }
        ("GET", ["commits", commit, "check-runs"]) => page(
            Some("check_runs"),
            state
                .latest_checks(repository, commit)
                .into_iter()
                .filter_map(check_run)
                .collect(),
        ),
        ("GET", ["actions", "jobs", id, "logs"]) => {
            state.job_log(id)?;
            Response::text(302, "").with_header("location", format!("{}/{id}", state.log_server))
        }
        _ => return None,
    })
}

/// Answers the GraphQL query for the last edits of an issue, and no other query.
fn issue_edits(state: &State, request: &Request) -> Response {
    let error = |kind: &str, message: &str| {
        Response::json(
            200,
            json!({ "errors": [{ "type": kind, "message": message }] }),
        )
    };
    let query = request.field("query").unwrap_or_default();
    if !query.contains("lastEditedAt") || !query.contains("RENAMED_TITLE_EVENT") {
        return error("UNSUPPORTED", "The mock does not know this query.");
    }
    let variables = &request.body["variables"];
    let [owner, name] = ["owner", "name"].map(|name| variables[name].as_str().unwrap_or_default());
    let subject: Subject = (
        format!("{owner}/{name}"),
        variables["number"].as_u64().unwrap_or(0),
        false,
    );
    if state.issue_index(&subject.0, subject.1).is_none() {
        return error("NOT_FOUND", "Could not resolve to an Issue.");
    }
    let last = |is_wanted: fn(&Action) -> bool| {
        let found = state
            .events_of(&subject)
            .rfind(|event| is_wanted(&event.action));
        found.map(|event| time_of(event.id))
    };
    let renames = last(|action| matches!(action, Action::EditTitle)).into_iter();
    let nodes: Value = renames.map(|time| json!({ "createdAt": time })).collect();
    let edited_at = last(|action| matches!(action, Action::EditBody));
    let issue = json!({ "lastEditedAt": edited_at, "timelineItems": { "nodes": nodes } });
    Response::json(200, json!({ "data": { "repository": { "issue": issue } } }))
}

fn create_pull(state: &mut State, request: &Request, repository: &str) -> Response {
    let text = |field: &str| request.field(field).unwrap_or_default();
    let (owner, name) = repository.split_once('/').unwrap();
    let (head_owner, head) = text("head")
        .split_once(':')
        .unwrap_or((owner, text("head")));
    let head_repository = request
        .field("head_repo")
        .map_or(format!("{head_owner}/{name}"), str::to_owned);
    let Some(base_commit) = state.tip(repository, text("base")) else {
        return invalid_field("base", "invalid");
    };
    let Some(head_commit) = state.tip(&head_repository, head) else {
        return invalid_field("head", "invalid");
    };
    if text("title").is_empty() {
        return invalid_field("title", "missing_field");
    }
    let (issues, pulls) = state.counts(repository);
    let number = issues + pulls + 1;
    let new = Pull {
        repository: repository.to_owned(),
        number,
        url: format!("https://github.invalid/{repository}/pull/{number}"),
        title: text("title").to_owned(),
        body: text("body").to_owned(),
        head_repository,
        head: head.to_owned(),
        head_commit,
        base: text("base").to_owned(),
        is_open: true,
        is_draft: request.body["draft"] == true,
        ..Pull::default()
    };
    let is_merged = [
        "merge-base",
        "--is-ancestor",
        &new.head_commit,
        &base_commit,
    ];
    if state.has_open_pull(&new) {
        refuse(&format!(
            "A pull request already exists for {}.",
            head_label(&new)
        ))
    } else if state.git(repository, &is_merged).is_some() {
        refuse(&format!("No commits between {} and {head}", new.base))
    } else if new.is_draft && state.has_no_drafts {
        refuse("Draft pull requests are not supported in this repository.")
    } else {
        state.pulls.push(new.clone());
        Response::json(201, pull(&new))
    }
}

fn user(state: &State, login: &str) -> Value {
    json!({ "id": state.user_id(login), "login": login })
}

fn issue(state: &State, issue: &Issue) -> Value {
    let labels: Value = issue
        .labels
        .iter()
        .map(|name| json!({ "name": name }))
        .collect();
    json!({
        "number": issue.number,
        "html_url": format!("https://github.invalid/{}/issues/{}", issue.repository, issue.number),
        "user": user(state, &issue.author),
        "title": issue.title,
        "body": (!issue.body.is_empty()).then_some(&issue.body),
        "state": if issue.is_open { "open" } else { "closed" },
        "labels": labels,
        "updated_at": state.updated_at(&(issue.repository.clone(), issue.number, false)),
    })
}

/// An edit of the body is not among an issue's events.
fn issue_event(state: &State, event: &Event) -> Option<Value> {
    let mut json = json!({ "id": event.id, "actor": user(state, &event.user), "created_at": time_of(event.id) });
    json["event"] = match &event.action {
        Action::Label { name, is_added } => {
            json["label"] = json!({ "name": name });
            if *is_added { "labeled" } else { "unlabeled" }
        }
        Action::EditTitle => "renamed",
        Action::Close => "closed",
        _ => return None,
    }
    .into();
    Some(json)
}

fn comment(state: &State, event: &Event) -> Option<Value> {
    let Action::Comment(body) = &event.action else {
        return None;
    };
    Some(
        json!({ "id": event.id, "user": user(state, &event.user), "body": body, "created_at": time_of(event.id) }),
    )
}

fn head_label(pull: &Pull) -> String {
    let (owner, _) = pull.head_repository.split_once('/').unwrap();
    format!("{owner}:{}", pull.head)
}

fn pull(pull: &Pull) -> Value {
    json!({
        "number": pull.number,
        "html_url": pull.url,
        "state": if pull.is_open { "open" } else { "closed" },
        "merged_at": pull.is_merged.then(|| time_of(0)),
        "draft": pull.is_draft,
        "title": pull.title,
        "body": pull.body,
        "head": { "ref": pull.head, "label": head_label(pull), "sha": pull.head_commit },
        "base": { "ref": pull.base },
    })
}

fn review(state: &State, event: &Event) -> Option<Value> {
    let (verdict, body) = match &event.action {
        Action::RequestChanges(body) => ("CHANGES_REQUESTED", body.as_str()),
        Action::Approve => ("APPROVED", ""),
        _ => return None,
    };
    Some(
        json!({ "id": event.id, "user": user(state, &event.user), "state": verdict, "body": body }),
    )
}

fn line_comment(state: &State, event: &Event) -> Option<Value> {
    let Action::LineComment {
        review_id,
        path,
        line,
        body,
    } = &event.action
    else {
        return None;
    };
    Some(json!({
        "id": event.id, "pull_request_review_id": review_id, "user": user(state, &event.user),
        "path": path, "original_line": line, "side": "RIGHT", "subject_type": "line", "body": body,
    }))
}

fn outcome(check: &Check) -> &'static str {
    if check.has_passed {
        "success"
    } else {
        "failure"
    }
}

fn status(check: &Check) -> Option<Value> {
    check.log.is_none().then(|| {
        json!({
            "id": check.id, "state": outcome(check), "context": check.name,
            "description": check.description, "target_url": null,
        })
    })
}

fn check_run(check: &Check) -> Option<Value> {
    check.log.is_some().then(|| {
        json!({
            "id": check.id, "name": check.name, "status": "completed", "conclusion": outcome(check),
            "html_url": format!("https://github.invalid/{}/runs/{}", check.repository, check.id),
            "output": { "title": null, "summary": null }, "app": { "slug": "github-actions" },
        })
    })
}

fn refuse_long_body(request: &Request) -> Option<Response> {
    let is_too_long = request.field("body")?.chars().count() > MAX_BODY_CHARS;
    is_too_long.then(|| {
        refuse(&format!(
            "body is too long (maximum is {MAX_BODY_CHARS} characters)"
        ))
    })
}

fn refuse(message: &str) -> Response {
    validation_failed(json!({ "code": "custom", "message": message }))
}

fn invalid_field(field: &str, code: &str) -> Response {
    validation_failed(json!({ "field": field, "code": code }))
}

fn validation_failed(error: Value) -> Response {
    Response::json(
        422,
        json!({ "message": "Validation Failed", "errors": [error] }),
    )
}
