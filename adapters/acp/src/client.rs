//! The state machine that takes an agent from `initialize` to the end of one prompt turn.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AgentCapabilities, AuthMethod, AuthMethodId, AuthenticateRequest, CancelNotification,
    ContentBlock, ContentChunk, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, LoadSessionResponse, MessageId, NewSessionRequest, NewSessionResponse,
    PermissionOptionKind, PromptRequest, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, ResumeSessionRequest, SelectedPermissionOutcome,
    SessionConfigOption, SessionId, SessionNotification, SessionUpdate,
    SetSessionConfigOptionRequest, TextContent,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::AcpError;
use crate::json_rpc::{self, LineBuffer, Message, Outbox, ResponseError, typed};
use crate::mcp_server::McpServerOffer;
use crate::model_choice;
use crate::tool_calls::ToolCalls;
use crate::update::AcpUpdate;

/// The longest message to the user, summed over its chunks.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The most that is ever sent in response to the agent's requests. An agent that does not read its
/// input would otherwise make the responses pile up without limit.
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_SESSION_ID_BYTES: usize = 1024;
/// The error code with which an agent asks the client to call `authenticate`.
const AUTH_REQUIRED: i64 = -32000;
/// The kinds of update that the client reads. The protocol keeps gaining others.
const KNOWN_UPDATES: [&str; 5] = [
    "agent_message_chunk",
    "agent_thought_chunk",
    "tool_call",
    "tool_call_update",
    "usage_update",
];

/// What the agent is asked to do.
#[derive(Debug, Clone, Default)]
pub struct TurnRequest {
    /// The absolute path at which the agent sees its files.
    pub working_dir: String,
    /// The prompt for a new session.
    pub prompt: String,
    /// A session to continue. If the agent cannot do that, it gets a new session.
    pub earlier: Option<EarlierSession>,
    /// The model to select, if the agent offers it.
    pub model: Option<String>,
    /// The name under which the agent may list the model's provider.
    pub provider: Option<String>,
    /// The MCP server that the agent is to connect to.
    pub mcp_server: Option<McpServerOffer>,
}

/// A session from an earlier launch of the agent.
#[derive(Debug, Clone)]
pub struct EarlierSession {
    /// The id from [`AcpUpdate::SessionOpened`].
    pub id: String,
    /// The prompt to send if the agent continues the session.
    pub prompt: String,
}

/// A request of the client's. Only one is unanswered at any time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Method {
    Initialize,
    Authenticate,
    NewSession,
    LoadSession,
    ResumeSession,
    SelectModel,
    Prompt,
}

impl Method {
    fn name(self) -> &'static str {
        match self {
            Self::Initialize => "initialize",
            Self::Authenticate => "authenticate",
            Self::NewSession => "session/new",
            Self::LoadSession => "session/load",
            Self::ResumeSession => "session/resume",
            Self::SelectModel => "session/set_config_option",
            Self::Prompt => "session/prompt",
        }
    }
}

/// The client's side of one launch of an agent.
pub struct AcpClient {
    request: TurnRequest,
    /// The request whose response is awaited. It is `None` once the turn has ended.
    awaited: Option<Method>,
    /// The id of the latest request.
    request_id: u64,
    capabilities: AgentCapabilities,
    /// The agent's way to authenticate with an API key, until it has been tried.
    api_key_method: Option<AuthMethodId>,
    /// The id is empty until the agent has opened a session.
    session: SessionId,
    is_cancelled: bool,
    last_message: LastMessage,
    tool_calls: ToolCalls,
    lines: LineBuffer,
    outbox: Outbox,
    updates: Vec<AcpUpdate>,
}

/// The agent's latest message to the user, which is its answer if the turn ends now.
#[derive(Default)]
struct LastMessage {
    text: String,
    id: Option<MessageId>,
    /// Whether a tool call has come since the last chunk, so that the next one starts a message.
    is_complete: bool,
}

impl AcpClient {
    /// Creates a client whose first message is waiting in [`Self::take_input`].
    pub fn new(request: TurnRequest) -> Self {
        let mut client = Self {
            request,
            awaited: None,
            request_id: 0,
            capabilities: AgentCapabilities::default(),
            api_key_method: None,
            session: SessionId::new(""),
            is_cancelled: false,
            last_message: LastMessage::default(),
            tool_calls: ToolCalls::default(),
            lines: LineBuffer::default(),
            outbox: Outbox::default(),
            updates: Vec::new(),
        };
        let info = Implementation::new("ropewalk", env!("CARGO_PKG_VERSION"));
        let initialize = InitializeRequest::new(ProtocolVersion::V1).client_info(info);
        client.send(Method::Initialize, initialize);
        client
    }

    /// Returns the bytes that have to be written to the agent's standard input next.
    pub fn take_input(&mut self) -> Vec<u8> {
        self.outbox.take()
    }

    /// Reads the next bytes of the agent's standard output, and returns what has happened. Output
    /// that follows the end of the turn is ignored.
    pub fn push_output(&mut self, mut bytes: &[u8]) -> Vec<AcpUpdate> {
        while !bytes.is_empty() && self.awaited.is_some() {
            match self.lines.next_line(&mut bytes) {
                Ok(Some(line)) if !line.trim_ascii().is_empty() => {
                    let handled = json_rpc::parse(&line).and_then(|message| self.handle(message));
                    if let Err(problem) = handled {
                        self.end(Err(json_rpc::malformed(&line, problem)));
                    }
                }
                Ok(_) => {}
                Err(error) => self.end(Err(error)),
            }
        }
        std::mem::take(&mut self.updates)
    }

    /// Reads a last line that the agent did not end with a newline before it exited.
    pub fn finish_output(&mut self) -> Vec<AcpUpdate> {
        let rest: &[u8] = if self.lines.is_empty() { b"" } else { b"\n" };
        self.push_output(rest)
    }

    /// Returns the method of the request that the agent has yet to answer before it can be given
    /// the prompt. It is `None` once the agent has the prompt.
    pub fn pending_setup_request(&self) -> Option<&'static str> {
        let method = self.awaited.filter(|&method| method != Method::Prompt);
        method.map(Method::name)
    }

    /// Asks the agent to stop working on the prompt, and returns true if it was working on it. The
    /// agent must then end its turn. If it does not have the prompt yet, it will never get it.
    pub fn cancel(&mut self) -> bool {
        if self.awaited != Some(Method::Prompt) {
            self.awaited = None;
            return false;
        }
        self.is_cancelled = true;
        let cancel = CancelNotification::new(self.session.clone());
        self.outbox.notify("session/cancel", cancel);
        true
    }

    fn send(&mut self, method: Method, params: impl Serialize) {
        self.request_id += 1;
        self.awaited = Some(method);
        self.outbox
            .request(self.request_id, method.name(), json!(params));
    }

    fn end(&mut self, result: Result<String, AcpError>) {
        self.awaited = None;
        self.updates.push(AcpUpdate::Ended(result));
    }

    /// An error says in what way the message breaks the protocol.
    fn handle(&mut self, message: Message) -> Result<(), String> {
        match message {
            Message::Request { id, method, params } => {
                if method == "session/request_permission" {
                    self.grant_permission(id, typed(params)?);
                } else {
                    self.outbox.respond_method_not_found(id);
                }
                if self.outbox.response_bytes > MAX_RESPONSE_BYTES {
                    self.end(Err(AcpError::Flooded("requests")));
                }
            }
            Message::Notification { method, params } if method == "session/update" => {
                let kind = params["update"]["sessionUpdate"].as_str();
                let kind = kind.ok_or("it does not say what kind of update it is")?;
                // Updates that come before the prompt replay the earlier conversation.
                if self.awaited == Some(Method::Prompt) && KNOWN_UPDATES.contains(&kind) {
                    self.on_update(typed(params)?);
                }
            }
            Message::Notification { .. } => {}
            Message::Response { id, result } => {
                let method = self.awaited.filter(|_| id == self.request_id);
                let method = method.ok_or("it answers a request that was not sent")?;
                match result {
                    Ok(result) => self.on_result(method, result)?,
                    Err(error) => self.on_error(method, error),
                }
            }
        }
        Ok(())
    }

    fn on_result(&mut self, method: Method, result: Value) -> Result<(), String> {
        match method {
            Method::Initialize => self.on_initialized(typed(result)?),
            Method::Authenticate => self.open_session(),
            Method::NewSession => {
                let opened: NewSessionResponse = typed(result)?;
                if opened.session_id.0.len() > MAX_SESSION_ID_BYTES {
                    return Err("the session's id is too long".into());
                }
                self.request.earlier = None;
                self.on_session_opened(opened.session_id, opened.config_options);
            }
            Method::LoadSession | Method::ResumeSession => {
                // The two methods have the same result, which older agents leave null.
                let loaded: Option<LoadSessionResponse> = typed(result)?;
                let id = self.request.earlier.as_ref().map(|earlier| &*earlier.id);
                let id = SessionId::new(id.unwrap_or_default());
                self.on_session_opened(id, loaded.and_then(|loaded| loaded.config_options));
            }
            Method::SelectModel => self.send_prompt(),
            Method::Prompt => {
                let reason = result["stopReason"].as_str();
                let result = match reason.ok_or("it has no stop reason")? {
                    "end_turn" => Ok(std::mem::take(&mut self.last_message.text)),
                    reason => Err(AcpError::CutOff(reason.to_owned())),
                };
                self.end(result);
            }
        }
        Ok(())
    }

    fn on_error(&mut self, method: Method, ResponseError { code, message }: ResponseError) {
        let is_resuming = matches!(method, Method::LoadSession | Method::ResumeSession);
        if code == AUTH_REQUIRED
            && (is_resuming || method == Method::NewSession)
            && let Some(auth_method) = self.api_key_method.take()
        {
            self.send(Method::Authenticate, AuthenticateRequest::new(auth_method));
        } else if is_resuming {
            self.request.earlier = None;
            self.open_session();
        } else if (code, method) == (AUTH_REQUIRED, Method::NewSession)
            || method == Method::Authenticate
        {
            self.end(Err(AcpError::NotAuthenticated(message)));
        } else {
            let method = method.name();
            self.end(Err(AcpError::RequestFailed { method, message }));
        }
    }

    fn on_initialized(&mut self, response: InitializeResponse) {
        if response.protocol_version != ProtocolVersion::V1 {
            let version = response.protocol_version.as_u16();
            return self.end(Err(AcpError::UnsupportedVersion(version)));
        }
        self.capabilities = response.agent_capabilities;
        // Any other method needs a person, for example to sign in with a browser.
        let mut methods = response.auth_methods.into_iter();
        self.api_key_method = methods.find_map(|method| match method {
            AuthMethod::Agent(method) if method.name.to_lowercase().contains("api key") => {
                Some(method.id)
            }
            _ => None,
        });
        self.open_session();
    }

    fn open_session(&mut self) {
        let dir = self.request.working_dir.clone();
        let offer = self.request.mcp_server.iter();
        let capabilities = &self.capabilities.mcp_capabilities;
        let servers: Vec<_> = offer.map(|offer| offer.for_agent(capabilities)).collect();
        let earlier = self.request.earlier.as_ref();
        match earlier.map(|earlier| SessionId::new(&*earlier.id)) {
            // Unlike `session/load`, this does not make the agent replay the conversation.
            Some(id) if self.capabilities.session_capabilities.resume.is_some() => {
                let request = ResumeSessionRequest::new(id, dir).mcp_servers(servers);
                self.send(Method::ResumeSession, request);
            }
            Some(id) if self.capabilities.load_session => {
                let request = LoadSessionRequest::new(id, dir).mcp_servers(servers);
                self.send(Method::LoadSession, request);
            }
            _ => {
                let request = NewSessionRequest::new(dir).mcp_servers(servers);
                self.send(Method::NewSession, request);
            }
        }
    }

    fn on_session_opened(&mut self, id: SessionId, options: Option<Vec<SessionConfigOption>>) {
        let capabilities = &self.capabilities;
        self.updates.push(AcpUpdate::SessionOpened {
            id: id.to_string(),
            is_resumed: self.request.earlier.is_some(),
            can_be_resumed: capabilities.load_session
                || capabilities.session_capabilities.resume.is_some(),
        });
        self.session = id.clone();
        if let Some(model) = &self.request.model {
            let options = options.unwrap_or_default();
            match model_choice::find(&options, self.request.provider.as_deref(), model) {
                Some((option, value)) => {
                    let set = SetSessionConfigOptionRequest::new(id, option.clone(), value.clone());
                    return self.send(Method::SelectModel, set);
                }
                None => self.updates.push(AcpUpdate::ModelNotOffered),
            }
        }
        self.send_prompt();
    }

    fn send_prompt(&mut self) {
        let prompt = match self.request.earlier.take() {
            Some(earlier) => earlier.prompt,
            None => std::mem::take(&mut self.request.prompt),
        };
        // The added line keeps a prompt that starts with `/` from being read as a slash command.
        let text = if prompt.trim_start().starts_with('/') {
            format!("Your brief:\n{prompt}")
        } else {
            prompt
        };
        let blocks = vec![ContentBlock::Text(TextContent::new(text))];
        self.send(
            Method::Prompt,
            PromptRequest::new(self.session.clone(), blocks),
        );
        self.updates.push(AcpUpdate::PromptSent);
    }

    fn grant_permission(&mut self, id: Value, request: RequestPermissionRequest) {
        let options = &request.options;
        let of_kind = |kind| options.iter().find(|option| option.kind == kind);
        // The agent may store an `allow_always` in the worktree, so that is the second choice.
        let chosen = of_kind(PermissionOptionKind::AllowOnce)
            .or_else(|| of_kind(PermissionOptionKind::AllowAlways))
            .or_else(|| of_kind(PermissionOptionKind::RejectOnce));
        let outcome = match chosen {
            Some(option) if !self.is_cancelled => {
                let selected = SelectedPermissionOutcome::new(option.option_id.clone());
                RequestPermissionOutcome::Selected(selected)
            }
            _ => RequestPermissionOutcome::Cancelled,
        };
        self.outbox
            .respond(id, RequestPermissionResponse::new(outcome));
        self.last_message.is_complete = true;
        self.tool_calls.apply(request.tool_call, &mut self.updates);
    }

    fn on_update(&mut self, notification: SessionNotification) {
        if notification.session_id != self.session {
            return;
        }
        match notification.update {
            SessionUpdate::AgentMessageChunk(chunk) => self.on_message_chunk(chunk),
            SessionUpdate::AgentThoughtChunk(chunk) => {
                if let ContentBlock::Text(thought) = chunk.content {
                    self.updates.push(AcpUpdate::ThoughtChunk(thought.text));
                }
            }
            SessionUpdate::ToolCall(call) => {
                self.last_message.is_complete = true;
                self.tool_calls.apply(call.into(), &mut self.updates);
            }
            SessionUpdate::ToolCallUpdate(update) => {
                self.tool_calls.apply(update, &mut self.updates);
            }
            SessionUpdate::UsageUpdate(usage) => {
                let cost = usage.cost.filter(|cost| cost.currency == "USD");
                self.updates
                    .extend(cost.map(|cost| AcpUpdate::SessionCost(cost.amount)));
            }
            _ => {}
        }
    }

    fn on_message_chunk(&mut self, chunk: ContentChunk) {
        let ContentBlock::Text(TextContent { text, .. }) = chunk.content else {
            return;
        };
        let message = &mut self.last_message;
        if message.is_complete || message.id != chunk.message_id {
            // Some agents send an empty chunk after a tool call, which must not erase the answer.
            if text.trim().is_empty() {
                return;
            }
            *message = LastMessage {
                id: chunk.message_id,
                ..LastMessage::default()
            };
        }
        if message.text.len() + text.len() > MAX_MESSAGE_BYTES {
            return self.end(Err(AcpError::Flooded("a message of more than 4 MiB")));
        }
        message.text += &text;
        self.updates.push(AcpUpdate::MessageChunk(text));
    }
}
