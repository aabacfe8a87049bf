//! Parses actions that are written as plain text. The result is an ordinary call, which is then
//! validated like any other.
//!
//! A reply has a line such as `ACTION: edit src/a.py`, followed by any longer arguments in fenced
//! blocks. Only the first action counts, because a weak model goes on to invent that action's
//! result.

use serde_json::{Map, Value, json};

use super::{Tool, ToolCall};
use crate::RepoPath;
use crate::plan::TOOL_SEPARATOR;

const ACTION_PREFIX: &str = "ACTION:";

/// Returns the first action in a reply.
pub(super) fn read(reply: &str) -> Option<ToolCall> {
    let mut lines = reply.lines();
    let mut is_past_fence = false;
    let line = lines.by_ref().find_map(|line| {
        // A file's own lines may start with `action:`, as in YAML.
        is_past_fence |= ticks(line) >= 3;
        action_line(line).filter(|_| !is_past_fence || line.contains(ACTION_PREFIX))
    })?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = rest.trim();
    if name.contains(TOOL_SEPARATOR) {
        return Some(mcp_call(unquote(name), unquote(rest), lines));
    }
    let name = unquote(name).to_lowercase();
    let mut arguments = Map::new();
    if let Some(tool) = Tool::named(&name) {
        let mut set = |name: &str, value: Value| _ = arguments.insert(name.to_owned(), value);
        set(tool.subject(), unquote(rest).into());
        match tool {
            Tool::Inspect => {
                if let Some((path, range)) = rest.rsplit_once(" lines ") {
                    let (start, end) = range.split_once('-').unwrap_or((range, "0"));
                    set("path", unquote(path).into());
                    set("start", start.into());
                    set("end", end.into());
                }
            }
            Tool::Search => {
                if let Some((query, glob)) = rest.rsplit_once(" glob=") {
                    set("query", unquote(query).into());
                    set("glob", unquote(glob).into());
                }
            }
            Tool::Edit => {
                for (block, name) in blocks(lines).zip(["old", "new"]) {
                    set(name, block.strip_suffix('\n').unwrap_or_default().into());
                }
            }
            Tool::Create => {
                if let Some(block) = only_block(lines) {
                    set("content", block.into());
                }
            }
            Tool::Ask => {
                let paths = lines.filter_map(|line| line.trim().strip_prefix("writes:"));
                set("writes", paths.map(unquote).collect());
            }
            Tool::Abstain | Tool::Finish => {
                let all: Vec<&str> = [rest].into_iter().chain(lines).collect();
                set(tool.subject(), all.join("\n").trim().into());
            }
            Tool::Delete | Tool::RunCheck | Tool::Restore => {}
        }
    }
    Some(ToolCall {
        id: String::new(),
        tool: name,
        arguments: arguments.into(),
    })
}

/// Reads a call of an MCP server's tool. Its JSON follows the name, or is in a fenced block.
fn mcp_call<'a>(tool: &str, rest: &str, lines: impl Iterator<Item = &'a str>) -> ToolCall {
    let json = match rest {
        "" => only_block(lines).unwrap_or_else(|| "{}".to_owned()),
        _ => rest.to_owned(),
    };
    ToolCall {
        id: String::new(),
        tool: tool.to_owned(),
        arguments: serde_json::from_str(&json).unwrap_or_default(),
    }
}

/// Reads a reply with a single fenced block as the new content of `path`. The weakest models can
/// rewrite a file, but cannot write the action for it.
pub(super) fn read_whole_file(reply: &str, path: &RepoPath) -> Option<ToolCall> {
    let content = only_block(reply.lines())?;
    let arguments = json!({"path": path.to_text(), "content": content});
    (!content.is_empty()).then(|| ToolCall {
        id: String::new(),
        tool: Tool::Create.name().to_owned(),
        arguments,
    })
}

/// Returns what follows `ACTION:` on a line, ignoring the Markdown that models like to put around
/// it.
fn action_line(line: &str) -> Option<&str> {
    let stripped = line.trim_start_matches([' ', '\t', '*', '#', '`', '>']);
    let (mark, rest) = stripped.split_at_checked(ACTION_PREFIX.len())?;
    let rest = rest.trim_start_matches('*').trim();
    let rest = if line.trim_start().starts_with('`') {
        rest.trim_end_matches('`')
    } else {
        rest
    };
    mark.eq_ignore_ascii_case(ACTION_PREFIX).then_some(rest)
}

fn unquote(typed: &str) -> &str {
    let typed = typed.trim();
    let unquoted = |quote| typed.strip_prefix(quote)?.strip_suffix(quote);
    ['`', '"', '\'']
        .into_iter()
        .find_map(unquoted)
        .unwrap_or(typed)
}

fn ticks(line: &str) -> usize {
    line.bytes().take_while(|byte| *byte == b'`').count()
}

/// Returns the fenced block if there is exactly one. Two blocks may be one file that was split at a
/// fence in its own content, and half a file must not be written.
fn only_block<'a>(lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut found = blocks(lines);
    found.next().filter(|_| found.next().is_none())
}

/// Returns the fenced blocks before the next action. A block that never closes was cut off, and is
/// left out.
fn blocks<'a>(mut lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let opening = lines.find(|line| ticks(line) >= 3 || action_line(line).is_some())?;
        let fence = Some(ticks(opening)).filter(|fence| *fence >= 3)?;
        let mut block = String::new();
        let mut is_nested = false;
        loop {
            let line = lines.next()?;
            if ticks(line) >= fence {
                let is_bare = ticks(line) == line.trim_end().len();
                if is_bare && !is_nested {
                    return Some(block);
                }
                // A fence that names a language opens a block of the file's own.
                is_nested = !is_bare;
            }
            block.extend([line, "\n"]);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(reply: &str) -> Value {
        read(reply).map_or(Value::Null, |call| json!({call.tool: call.arguments}))
    }

    #[test]
    fn an_action_is_found_inside_markdown() {
        for reply in [
            "ACTION: inspect a b.txt",
            "Well.\r\n**Action:** Inspect `a b.txt`\r\n",
            "`ACTION: inspect a b.txt`",
        ] {
            assert_eq!(
                call(reply),
                json!({"inspect": {"path": "a b.txt"}}),
                "{reply}"
            );
        }
        assert_eq!(call("I would inspect a.txt, then finish."), Value::Null);
    }

    #[test]
    fn blocks_are_taken_whole_and_a_longer_fence_holds_a_shorter() {
        assert_eq!(
            call("ACTION: edit a\n```sh\n  old\n```\nbecomes\n```\n```\nACTION: finish"),
            json!({"edit": {"path": "a", "old": "  old", "new": ""}})
        );
        assert_eq!(
            call("ACTION: create a.md\n````\n```\nACTION: finish\n```\n````"),
            json!({"create": {"path": "a.md", "content": "```\nACTION: finish\n```\n"}})
        );
    }

    #[test]
    fn a_block_that_is_cut_off_or_belongs_to_a_later_action_is_not_written() {
        for reply in [
            "ACTION: create a\n```\nhalf",
            "ACTION: create a\nACTION: create b\n```\nb\n```",
        ] {
            assert_eq!(call(reply), json!({"create": {"path": "a"}}));
        }
    }

    #[test]
    fn a_file_is_not_cut_at_a_fence_of_its_own() {
        assert_eq!(
            call("ACTION: create a\n```\nx\n```sh\ny\n```\nz\n```"),
            json!({"create": {"path": "a", "content": "x\n```sh\ny\n```\nz\n"}})
        );
        assert_eq!(
            call("ACTION: create a\n```\nx\n```\ny\n```\nz\n```"),
            json!({"create": {"path": "a"}})
        );
    }

    #[test]
    fn a_line_of_a_file_is_no_action() {
        assert_eq!(
            call("```yaml\nsteps:\n  action: delete a\n```"),
            Value::Null
        );
        assert_eq!(
            call("```\nACTION: delete a\n```"),
            json!({"delete": {"path": "a"}})
        );
    }

    #[test]
    fn the_tool_of_an_mcp_server_keeps_its_case_and_takes_json() {
        for reply in [
            "ACTION: docs__getPage {\"id\": 7}",
            "ACTION: `docs__getPage`\n```json\n{\"id\":\n7}\n```",
        ] {
            assert_eq!(call(reply), json!({"docs__getPage": {"id": 7}}));
        }
        assert_eq!(call("ACTION: docs__list"), json!({"docs__list": {}}));
        assert_eq!(call("ACTION: docs__list all"), json!({"docs__list": null}));
    }

    #[test]
    fn optional_arguments_have_a_spelling() {
        assert_eq!(
            call("ACTION: inspect a lines 3-9"),
            json!({"inspect": {"path": "a", "start": "3", "end": "9"}})
        );
        assert_eq!(
            call("ACTION: search x in y glob=*.py"),
            json!({"search": {"query": "x in y", "glob": "*.py"}})
        );
        assert_eq!(
            call("ACTION: ask May I?\nwrites: a"),
            json!({"ask": {"question": "May I?", "writes": ["a"]}})
        );
        assert_eq!(
            call("ACTION: finish\ngoal = 1\n[a]\n"),
            json!({"finish": {"summary": "goal = 1\n[a]"}})
        );
    }
}
