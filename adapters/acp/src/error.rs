//! The ways in which a turn can fail.

/// Why a turn did not finish. Each message has the agent as its subject, and may quote the agent,
/// so it has to be redacted before it is shown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AcpError {
    /// A line of the agent's standard output is not a valid message.
    #[error("it sent a malformed protocol message ({problem}): {line}")]
    Malformed {
        /// What is wrong with the line.
        problem: String,
        /// The start of the line.
        line: String,
    },
    /// The agent sent more than the client is willing to hold in memory.
    #[error("it flooded its output with {0}")]
    Flooded(&'static str),
    /// The agent chose a version of the protocol that this client does not speak.
    #[error("it speaks version {0} of the Agent Client Protocol, and Ropewalk speaks version 1")]
    UnsupportedVersion(u16),
    /// The agent has no credentials for its model.
    #[error(
        "it needs credentials, so give it a `provider`, or grant it the variable with its key: {0}"
    )]
    NotAuthenticated(String),
    /// The agent answered a request with an error.
    #[error("it answered `{method}` with an error: {message}")]
    RequestFailed {
        /// The method of the request.
        method: &'static str,
        /// The agent's explanation.
        message: String,
    },
    /// The agent ended its turn before it had finished its work.
    #[error("its turn was cut off with the stop reason `{0}`")]
    CutOff(String),
}
