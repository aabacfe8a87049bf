//! Both sides of the [Model Context Protocol](https://modelcontextprotocol.io), reduced to tools
//! whose results are text.
//!
//! An [`McpEndpoint`] offers tools to an agent, and passes each call on to its owner. An
//! [`McpClient`] calls the tools of a server.

mod client;
mod endpoint;
mod server;
mod tool;

pub use client::{McpClient, McpError};
pub use endpoint::{McpEndpoint, ToolRequest};
pub use server::{EndpointResponse, answer_http_request, server_info};
pub use tool::{ToolDescription, ToolReply};
