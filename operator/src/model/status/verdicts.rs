//! What is said for a [`Reason`]: findings about a spec, obstacles to progress, and how nodes and work stand.

use std::fmt;

use podnet_crds::Severity;
use serde::Serialize;

use super::{ObjectRef, Reason};

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "podnet_crds::FindingStatus")]
pub struct Finding {
    pub code: Reason,
    pub severity: Severity,
    pub object: ObjectRef,
    /// The cause and the fix.
    pub message: String,
}

/// Something that is waited for.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub object: ObjectRef,
    pub reason: Reason,
    pub message: String,
}

/// Why a node is not ready.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
    /// Something is broken, as opposed to under way.
    pub fault: bool,
}

/// Why a node's network does not work, as its agent sees it.
#[derive(Debug)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Reason::HostSetupFailed.problem(format!("{error:#}"))
    }
}

impl Reason {
    /// A finding with this code.
    pub fn with(self, severity: Severity, object: ObjectRef, message: impl Into<String>) -> Finding {
        Finding { code: self, severity, object, message: message.into() }
    }

    /// A finding that blocks.
    pub fn error(self, object: ObjectRef, message: impl Into<String>) -> Finding {
        self.with(Severity::Error, object, message)
    }

    /// A finding that blocks until it is accepted.
    pub fn risk(self, object: ObjectRef, message: impl Into<String>) -> Finding {
        self.with(Severity::Risk, object, message)
    }

    /// A finding that informs.
    pub fn note(self, object: ObjectRef, message: impl Into<String>) -> Finding {
        self.with(Severity::Note, object, message)
    }

    /// A wait for `object`.
    pub fn at(self, object: ObjectRef, message: impl Into<String>) -> Obstacle {
        Obstacle { object, reason: self, message: message.into() }
    }

    /// Work that is stuck until a person acts.
    pub fn stalled(self, message: impl Into<String>) -> Standing {
        Standing { level: Level::Stalled, reason: self, message: message.into() }
    }

    /// Work that is making progress.
    pub fn working(self, message: impl Into<String>) -> Standing {
        Standing { level: Level::Working, ..self.stalled(message) }
    }

    /// A deliberate wait, which has no deadline.
    pub fn waiting(self, message: impl Into<String>) -> Standing {
        Standing { level: Level::Waiting, ..self.stalled(message) }
    }

    /// Work of which nothing is pending.
    pub fn done(self, message: impl Into<String>) -> Standing {
        Standing { level: Level::Ready, ..self.stalled(message) }
    }

    /// A step on a node's way to being ready.
    pub fn under_way(self, message: impl Into<String>) -> Cause {
        Cause { reason: self, message: message.into(), fault: false }
    }

    /// Something broken on a node.
    pub fn fault(self, message: impl Into<String>) -> Cause {
        Cause { fault: true, ..self.under_way(message) }
    }

    /// Something wrong on this host, with the cause and the fix.
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { reason: self, message: message.into() }
    }
}

impl From<Finding> for podnet_crds::FindingStatus {
    fn from(Finding { code, severity, object, message }: Finding) -> Self {
        Self { code: code.to_string(), severity, object: object.to_string(), message }
    }
}

impl From<Obstacle> for podnet_crds::ObstacleStatus {
    fn from(Obstacle { object, reason, message }: Obstacle) -> Self {
        Self { object: object.to_string(), reason: reason.to_string(), message }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        podnet_crds::ObstacleStatus::from(self.clone()).fmt(f)
    }
}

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
