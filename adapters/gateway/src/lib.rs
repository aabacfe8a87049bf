//! The gateway, which is the only way from a sandbox to a model, and to an agent's tools.
//!
//! A run has one [`Gateway`], which enforces the run's budget. Each launch of an agent gets a
//! [`GatewaySession`], whose token the agent uses in place of the provider's key. The gateway adds
//! the real key, relays the call, prices it, and reports it to a [`Recorder`].
//!
//! An [`AgentPort`] serves that session, and beside it the MCP endpoint in a [`ToolAccess`].
//!
//! In this crate, the "worker" is the HTTP client that calls the gateway, whatever its role.

mod access;
mod backoff;
mod base_url;
mod budget_limiter;
mod environment;
mod error;
mod gateway;
mod key;
mod metering;
mod port;
mod prices;
mod provider_error;
mod reply;
mod request;
mod session;
mod token;
mod tools;
mod upstream;

pub use access::{ProviderAccess, REFUSAL_STATUS};
pub use budget_limiter::BudgetShare;
pub use environment::{AccessError, Environment, McpHeaders, secret_variables};
pub use error::OpenError;
pub use gateway::Gateway;
pub use key::Key;
pub use port::AgentPort;
pub use prices::{Prices, check_price_table, price_table_from_env};
pub use provider_error::{HaltCause, ProviderHalt};
pub use session::{GatewaySession, RecordError, Recorder, SessionStatus};
pub use tools::ToolAccess;
