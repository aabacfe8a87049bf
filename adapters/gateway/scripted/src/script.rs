//! What a test tells the provider to do with each call.

use std::sync::{Arc, Condvar, Mutex};

use serde_json::Value;

/// What the provider says once its script has run out.
pub const FINAL_REPLY: &str = "Done.";

/// What the provider does with one call.
#[derive(Debug, Clone)]
pub enum ScriptStep {
    /// Replies with this text, which is streamed one word at a time.
    Text(String),
    /// Replies with one tool call.
    Tool {
        /// The name of the tool. In the Responses protocol, it may be `NAMESPACE/NAME`.
        name: String,
        /// The arguments, normally an object.
        arguments: Value,
    },
    /// Rejects the call with this status, and quotes the key in the message, as real providers do.
    Status(u16),
    /// Sends exactly this response, and bills nothing.
    Raw {
        /// The HTTP status.
        status: u16,
        /// The headers, apart from `content-length`.
        headers: Vec<(String, String)>,
        /// The whole body.
        body: String,
    },
    /// Streams the first event, and the rest once the test opens the latch.
    Stall(StreamLatch),
    /// Streams the first event, then drops the connection.
    BreakOff,
}

impl ScriptStep {
    /// Builds a [`ScriptStep::Tool`].
    pub fn tool(name: &str, arguments: Value) -> Self {
        Self::Tool {
            name: name.to_owned(),
            arguments,
        }
    }

    /// Builds a [`ScriptStep::Raw`].
    pub fn raw(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Self {
        let headers = headers
            .iter()
            .map(|&(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        Self::Raw {
            status,
            headers,
            body: body.to_string(),
        }
    }
}

/// Keeps stalled streams waiting until the test opens it.
#[derive(Debug, Clone, Default)]
pub struct StreamLatch(Arc<(Mutex<bool>, Condvar)>);

impl StreamLatch {
    /// Lets every stalled stream continue, and every later one too.
    pub fn open(&self) {
        let (is_open, changed) = &*self.0;
        *is_open.lock().unwrap() = true;
        changed.notify_all();
    }

    pub(crate) fn wait(&self) {
        let (is_open, changed) = &*self.0;
        drop(changed.wait_while(is_open.lock().unwrap(), |is_open| !*is_open));
    }
}

/// The tokens that every reply reports. No token is in two counts. Each protocol adds the counts up
/// in its own way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BilledTokens {
    /// Input that was not read from the cache.
    pub input: u64,
    /// Input that was read from the cache.
    pub cached: u64,
    /// Output other than thinking.
    pub output: u64,
    /// Output that was used for thinking.
    pub thinking: u64,
}

impl Default for BilledTokens {
    fn default() -> Self {
        Self {
            input: 1000,
            cached: 0,
            output: 50,
            thinking: 0,
        }
    }
}
