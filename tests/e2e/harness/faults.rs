//! Injects a fault at the moment when a given event is stored, without any hook in the binary.

use serde_json::Value;

use super::Project;

/// A command that succeeds if this machine can run [`Project::kill_at`].
pub const CAN_USE_STRACE: &str = "strace -o /dev/null bash -c 'sqlite3 --version'";
const RUN_ID_CHARS: usize = 32;

impl Project {
    /// Installs a trigger that writes `bytes` extra bytes in the transaction that stores the
    /// equivalent of `event`, which comes from an earlier run.
    pub fn pad_transaction(&self, event: &Value, bytes: u64) {
        self.ropewalk(&["list"]).exits(0);
        self.sql(&format!(
            "CREATE TABLE padding (content BLOB);
             CREATE TRIGGER inject_fault AFTER INSERT ON events WHEN {}
             BEGIN INSERT INTO padding VALUES (zeroblob({bytes})); END",
            sql_matches_event(event, "new.body")
        ));
    }

    /// Runs `ropewalk` with `arguments`, and kills it so that `event` is the last event in the
    /// latest run's log if `is_stored`, and otherwise the first event that is missing. Returns the
    /// events that the process is known to have reached, or `None` if it never came to `event`.
    ///
    /// When a commit grows SQLite's write-ahead log past its limit, SQLite runs a checkpoint at once.
    /// `strace` sends KILL at the checkpoint's first write, so the commit is durable and nothing
    /// has acted on it yet. Events are committed in batches that a timer may end anywhere, so
    /// deleting the end of the batch gives a state that a real kill could leave.
    pub fn kill_at(&self, event: &Value, is_stored: bool, arguments: &str) -> Option<Vec<Value>> {
        self.pad_transaction(event, 4_200_000);
        let strace = "strace -f -b execve -o /dev/null -P \"$ROPEWALK_HOME/ropewalk.db\" -e \
            inject=pwrite64:signal=KILL";
        let script = format!("exec {strace} $ROPEWALK {arguments}");
        let killed = self.spawn_sh(&script).wait();
        self.sql("DROP TRIGGER inject_fault");

        let reached = self.events();
        let run = self.run_ids().pop().unwrap();
        let position = self.sql(&format!(
            "SELECT position FROM events WHERE run = '{run}' AND {}",
            sql_matches_event(event, "body")
        ));
        // A run that never came to the event may have ended by itself.
        let position: usize = position.parse().ok()?;
        let killed = killed.exits(137);
        assert_eq!(
            killed.stdout, "",
            "the kill came only when the store was closed"
        );
        let last = position - usize::from(!is_stored);
        if last < reached.len() {
            self.sql(&format!(
                "DELETE FROM events WHERE run = '{run}' AND position > {last};
                 DELETE FROM runs WHERE id = '{run}' AND {last} = 0;
                 UPDATE runs SET events = {last},
                     link = (SELECT link FROM events WHERE run = '{run}' AND position = {last}),
                     summary = json_set(summary, '$.verdict', NULL)
                 WHERE id = '{run}'"
            ));
        }
        Some(reached)
    }
}

/// Calls `inject_fault` with each event. It returns whether its run came to that event.
///
/// How many checks the merge gate starts and stops depends on timing, so a run can be a few events
/// shorter than the one that `events` came from. Its last events are then tested under the numbers
/// of earlier ones.
#[expect(clippy::print_stderr, reason = "a failure has to name its crash point")]
pub fn at_each(events: &[Value], inject_fault: impl Fn(&Value) -> bool) {
    let mut missed = 0;
    for (number, event) in (1..).zip(events) {
        eprintln!(
            "point {number} of {}: {} in {}",
            events.len(),
            event["kind"],
            role_of(event)
        );
        missed += usize::from(!inject_fault(event));
    }
    assert!(
        missed <= events.len() / 4 && !events.is_empty(),
        "{missed} points were missed"
    );
}

/// Returns an event's session without the run id, so that it is the same in every run.
pub fn role_of(event: &Value) -> &str {
    &event["session"].as_str().unwrap()[RUN_ID_CHARS..]
}

/// Returns an SQL condition that holds if `body` has the same session and sequence number as
/// `event`. The position in the log cannot be used, because sessions interleave differently in
/// every run.
fn sql_matches_event(event: &Value, body: &str) -> String {
    let role = role_of(event);
    let seq = &event["seq"];
    format!(
        "substr({body} ->> 'session', {RUN_ID_CHARS} + 1) = '{role}' AND {body} ->> 'seq' = {seq}"
    )
}
