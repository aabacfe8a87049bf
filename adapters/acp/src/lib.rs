//! A client for agents that speak version 1 of the
//! [Agent Client Protocol](https://agentclientprotocol.com).
//!
//! An [`AcpClient`] takes an agent through one prompt turn. It does no I/O: the caller passes it
//! the agent's standard output, and writes what it returns to the agent's standard input.
//!
//! The client offers the agent no files and no terminal. The agent uses its own tools, inside the
//! sandbox that the caller has put it in, and so every request for permission is granted.

mod client;
mod error;
mod json_rpc;
mod mcp_server;
mod model_choice;
mod tool_calls;
mod update;

pub use client::{AcpClient, EarlierSession, TurnRequest};
pub use error::AcpError;
pub use mcp_server::McpServerOffer;
pub use update::AcpUpdate;
