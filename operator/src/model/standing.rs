//! How a piece of work stands.

use super::Reason;

/// How some piece of work stands. The worst of them decides Ready, Reconciling and Stalled.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub level: Level,
    pub reason: Reason,
    pub message: String,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Stalled,
    Working,
    Waiting,
    Ready,
}

impl Standing {
    /// Something is wrong, and a person has to act.
    pub fn stalled(reason: Reason, message: impl Into<String>) -> Self {
        Self { level: Level::Stalled, reason, message: message.into() }
    }

    /// The operator is making progress.
    pub fn working(reason: Reason, message: impl Into<String>) -> Self {
        Self { level: Level::Working, ..Self::stalled(reason, message) }
    }

    /// A deliberate wait, which has no deadline.
    pub fn waiting(reason: Reason, message: impl Into<String>) -> Self {
        Self { level: Level::Waiting, ..Self::stalled(reason, message) }
    }

    /// Nothing is pending.
    pub fn ready(message: impl Into<String>) -> Self {
        Self { level: Level::Ready, ..Self::stalled(Reason::NetworkReady, message) }
    }
}
