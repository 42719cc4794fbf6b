//! What can be wrong on a host.

use crate::model::Reason;

/// Why the node's network does not work.
#[derive(Debug)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    /// A problem, with the cause and the fix.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Reason::HostSetupFailed, format!("{error:#}"))
    }
}

/// How a pass falls short.
#[derive(Debug)]
pub enum Setback {
    /// The agent could not do its part, so the pass ends and confirms nothing.
    Unfinished(Problem),
    /// It has done its part, and the network still has this problem.
    Faulty(Problem),
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self::Unfinished(error.into())
    }
}
