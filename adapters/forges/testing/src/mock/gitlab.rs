//! A mock of the endpoints of GitLab's API that Ropewalk uses.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::http::{Request, Response};
use super::state::{Action, Check, Event, Issue, Pull, State, Subject, time_of};
use crate::test_forge::BOT;

const MAX_NOTE_CHARS: usize = 1_000_000;
const MAX_TITLE_CHARS: usize = 255;
const DEFAULT_PAGE_SIZE: usize = 20;

/// Returns `None` for anything that does not exist.
pub(super) fn respond(state: &mut State, request: &Request) -> Option<Response> {
    let path: Vec<&str> = request.segments.iter().map(String::as_str).collect();
    match (request.method.as_str(), path.strip_prefix(&["api", "v4"])?) {
        ("GET", ["user"]) => Some(Response::json(200, user(state, BOT))),
        // A project's path is one segment, so its slashes have to be escaped.
        (_, ["projects", project, rest @ ..]) if state.git_directory(project).exists() => {
            respond_in(state, request, project, rest)
        }
        _ => None,
    }
}

fn respond_in(
    state: &mut State,
    request: &Request,
    project: &str,
    path: &[&str],
) -> Option<Response> {
    let origin = state.link_origin.clone();
    let page = |items| request.page(&origin, DEFAULT_PAGE_SIZE, None, items);
    let is_open = match request.parameter("state") {
        Some("all") | None => None,
        Some("closed") => Some(false),
        Some("opened") => Some(true),
        Some(_) => return Some(bad_parameter("state does not have a valid value")),
    };
    let number = path
        .get(1)
        .and_then(|number| number.parse().ok())
        .unwrap_or(0);
    let (index, is_pull) = match path.first() {
        Some(&"issues") => (state.issue_index(project, number), false),
        _ => (state.pull_index(project, number), true),
    };
    let subject = index.map(|_| (project.to_owned(), number, is_pull));
    Some(match (request.method.as_str(), path) {
        ("GET", []) => Response::json(200, json!({ "id": project_id(state, project) })),
        ("GET", ["members", "all", id]) => {
            let (login, can_write) = state.users.get(id.parse::<usize>().ok()?.checked_sub(1)?)?;
            let mut member = user(state, login);
            member["access_level"] = if *can_write { 30 } else { 20 }.into();
            Response::json(200, member)
        }
        ("GET", ["issues"]) => {
            let issues = state.matching_issues(project, is_open, request.parameter("labels"));
            page(
                issues
                    .into_iter()
                    .map(|found| issue(state, found))
                    .collect(),
            )
        }
        ("GET", ["issues", _]) => Response::json(200, issue(state, &state.issues[index?])),
        ("GET", ["issues", _, "resource_label_events"]) => page(
            state
                .events_of(&subject?)
                .filter_map(|event| label_event(state, event))
                .collect(),
        ),
        ("GET", ["issues" | "merge_requests", _, "discussions"]) => {
            let subject = subject?;
            let notes = state
                .events_of(&subject)
                .filter_map(|event| note(state, event));
            page(notes.map(|note| json!({ "notes": [note] })).collect())
        }
        ("POST", ["issues" | "merge_requests", _, "notes"]) => {
            write_note(state, request, subject?, None)?
        }
        ("PUT", ["issues" | "merge_requests", _, "notes", id]) => {
            write_note(state, request, subject?, Some(id.parse().ok()?))?
        }
        ("GET", ["merge_requests"]) => {
            let mut listed = Vec::new();
            for index in (0..state.pulls.len()).rev() {
                let found = &state.pulls[index];
                if found.repository == project
                    && is_open.is_none_or(|is_open| is_open == found.is_open)
                    && request
                        .parameter("source_branch")
                        .is_none_or(|branch| branch == found.head)
                {
                    state.follow_branch(index);
                    listed.push(merge_request(state, index, None));
                }
            }
            page(listed)
        }
        ("POST", ["merge_requests"]) => create_merge_request(state, request, project)?,
        ("GET", ["merge_requests", _]) => {
            let is_mergeable = state.is_mergeable(index?);
            Response::json(200, merge_request(state, index?, is_mergeable))
        }
        ("PUT", ["merge_requests", _]) => {
            let found = &mut state.pulls[index?];
            found.body = request
                .field("description")
                .unwrap_or(&found.body)
                .to_owned();
            found.base = request
                .field("target_branch")
                .unwrap_or(&found.base)
                .to_owned();
            run_quick_actions(found, request.field("description").unwrap_or_default());
            Response::json(200, merge_request(state, index?, None))
        }
        ("GET", ["merge_requests", _, "reviewers"]) => page(reviewers(state, &subject?)),
        ("GET", ["repository", "commits", commit, "statuses"]) => page(
            state
                .latest_checks(project, commit)
                .into_iter()
                .map(status)
                .collect(),
        ),
        ("GET", ["jobs", id, "trace"]) => Response::text(200, state.job_log(id)?),
        _ => return None,
    })
}

/// Creates a note, or edits the one with `id`.
fn write_note(
    state: &mut State,
    request: &Request,
    subject: Subject,
    id: Option<u64>,
) -> Option<Response> {
    let Some(text) = request.field("body").filter(|text| !text.is_empty()) else {
        return Some(bad_parameter("body is missing"));
    };
    if text.chars().count() > MAX_NOTE_CHARS {
        return Some(Response::error(400, json!({ "note": ["is too long"] })));
    }
    if let Some(index) = state
        .pull_index(&subject.0, subject.1)
        .filter(|_| subject.2)
    {
        run_quick_actions(&mut state.pulls[index], text);
    }
    let Some(id) = id else {
        state.record(subject, BOT, Action::Comment(text.to_owned()));
        return Some(Response::json(201, note(state, state.events.last()?)?));
    };
    let index = state
        .events
        .iter()
        .position(|event| event.id == id && event.subject == subject)?;
    let Event {
        user,
        action: Action::Comment(body),
        ..
    } = &mut state.events[index]
    else {
        return None;
    };
    if user != BOT {
        return Some(Response::error(403, "403 Forbidden"));
    }
    *body = text.to_owned();
    Some(Response::json(200, note(state, &state.events[index])?))
}

/// GitLab takes some lines of a description or a note for commands. The mock knows only `/merge`.
fn run_quick_actions(pull: &mut Pull, text: &str) {
    if text.replace('\r', "").lines().any(|line| line == "/merge") {
        (pull.is_open, pull.is_merged) = (false, true);
    }
}

fn create_merge_request(state: &mut State, request: &Request, source: &str) -> Option<Response> {
    let text = |field: &str| request.field(field).unwrap_or_default();
    if let Some(field) = ["source_branch", "target_branch", "title"]
        .into_iter()
        .find(|field| text(field).is_empty())
    {
        return Some(bad_parameter(&format!("{field} is missing")));
    }
    if text("title").chars().count() > MAX_TITLE_CHARS {
        return Some(Response::error(400, json!({ "title": ["is too long"] })));
    }
    let target = match request.body["target_project_id"].as_u64() {
        Some(id) => state
            .repositories
            .get((id as usize).checked_sub(1)?)?
            .clone(),
        None => source.to_owned(),
    };
    let Some(head_commit) = state.tip(source, text("source_branch")) else {
        return Some(Response::error(
            400,
            json!({ "source_branch": ["does not exist"] }),
        ));
    };
    if state.tip(&target, text("target_branch")).is_none() {
        return Some(Response::error(
            400,
            json!({ "target_branch": ["does not exist"] }),
        ));
    }
    let number = state.counts(&target).1 + 1;
    let mut new = Pull {
        url: format!("https://gitlab.invalid/{target}/-/merge_requests/{number}"),
        repository: target,
        number,
        title: text("title").to_owned(),
        body: text("description").to_owned(),
        head_repository: source.to_owned(),
        head: text("source_branch").to_owned(),
        head_commit,
        base: text("target_branch").to_owned(),
        is_open: true,
        is_draft: text("title").starts_with("Draft:"),
        ..Pull::default()
    };
    if state.has_open_pull(&new) {
        let message = "Another open merge request already exists for this source branch";
        return Some(Response::error(409, json!([message])));
    }
    run_quick_actions(&mut new, text("description"));
    state.pulls.push(new);
    let index = state.pulls.len() - 1;
    Some(Response::json(201, merge_request(state, index, None)))
}

fn bad_parameter(error: &str) -> Response {
    Response::json(400, json!({ "error": error }))
}

fn project_id(state: &mut State, project: &str) -> usize {
    let known = state.repositories.iter().position(|path| path == project);
    1 + known.unwrap_or_else(|| {
        state.repositories.push(project.to_owned());
        state.repositories.len() - 1
    })
}

fn user(state: &State, login: &str) -> Value {
    json!({ "id": state.user_id(login), "username": login, "state": "active" })
}

fn issue(state: &State, issue: &Issue) -> Value {
    json!({
        "iid": issue.number,
        "web_url": format!("https://gitlab.invalid/{}/-/issues/{}", issue.repository, issue.number),
        "author": user(state, &issue.author),
        "title": issue.title,
        "description": (!issue.body.is_empty()).then_some(&issue.body),
        "state": if issue.is_open { "opened" } else { "closed" },
        "labels": issue.labels,
        "updated_at": state.updated_at(&(issue.repository.clone(), issue.number, false)),
    })
}

fn label_event(state: &State, event: &Event) -> Option<Value> {
    let Action::Label { name, is_added } = &event.action else {
        return None;
    };
    Some(json!({
        "id": event.id, "user": user(state, &event.user), "created_at": time_of(event.id),
        "label": { "name": name }, "action": if *is_added { "add" } else { "remove" },
    }))
}

fn note(state: &State, event: &Event) -> Option<Value> {
    let (body, is_system) = match &event.action {
        Action::Comment(body) | Action::LineComment { body, .. } => (body.as_str(), false),
        Action::EditTitle => ("changed title from **{-old-}** to **{+new+}**", true),
        Action::EditBody => ("changed the description", true),
        Action::RequestChanges(_) => ("requested changes", true),
        Action::Approve => ("approved this merge request", true),
        Action::Label { .. } | Action::Close => return None,
    };
    let mut json = json!({
        "id": event.id, "author": user(state, &event.user), "created_at": time_of(event.id),
        "body": body, "system": is_system, "internal": false,
    });
    if let Action::LineComment { path, line, .. } = &event.action {
        json["position"] = json!({ "new_path": path, "new_line": line });
        json["resolved"] = false.into();
    }
    Some(json)
}

fn merge_request(state: &mut State, index: usize, is_mergeable: Option<bool>) -> Value {
    let pull = state.pulls[index].clone();
    let (status, detailed_status) = match is_mergeable {
        None => ("checking", "checking"),
        Some(true) => (
            "can_be_merged",
            if pull.is_draft {
                "draft_status"
            } else {
                "mergeable"
            },
        ),
        Some(false) => (
            "cannot_be_merged",
            if pull.is_draft {
                "draft_status"
            } else {
                "conflict"
            },
        ),
    };
    json!({
        "iid": pull.number,
        "web_url": pull.url,
        "state": match (pull.is_open, pull.is_merged) {
            (true, _) => "opened",
            (false, true) => "merged",
            (false, false) => "closed",
        },
        "title": pull.title,
        "description": pull.body,
        "sha": pull.head_commit,
        "source_branch": pull.head,
        "target_branch": pull.base,
        "source_project_id": project_id(state, &pull.head_repository),
        "target_project_id": project_id(state, &pull.repository),
        "merge_status": status,
        "detailed_merge_status": detailed_status,
        "has_conflicts": is_mergeable == Some(false),
    })
}

fn reviewers(state: &State, subject: &Subject) -> Vec<Value> {
    let verdicts = state
        .events_of(subject)
        .filter_map(|event| match event.action {
            Action::RequestChanges(_) => Some((&event.user, "requested_changes")),
            Action::Approve => Some((&event.user, "approved")),
            _ => None,
        });
    let latest: BTreeMap<_, _> = verdicts.collect();
    latest
        .into_iter()
        .map(|(login, verdict)| json!({ "user": user(state, login), "state": verdict }))
        .collect()
}

fn status(check: &Check) -> Value {
    json!({
        "id": check.id, "name": check.name, "description": check.description, "target_url": null,
        "status": if check.has_passed { "success" } else { "failed" }, "allow_failure": false,
    })
}
