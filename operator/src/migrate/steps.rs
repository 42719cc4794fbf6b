//! What a strategy returns.

use super::machine::Milestones;
use crate::model::{Action, Drain, Finding, Obstacle, Reason};

/// What one pass of a phase comes up with.
#[derive(Default)]
pub struct Steps {
    pub reached: Milestones,
    pub actions: Vec<Action>,
    /// Everything waited for. The first is quoted in the conditions.
    pub blockers: Vec<Obstacle>,
    /// How many more pods are waited for.
    pub unnamed_blockers: u32,
    pub notes: Vec<Finding>,
    /// The nodes to evict from next.
    pub batch: Option<Vec<String>>,
    /// The next step of a node-by-node move.
    pub drain: Option<Drain>,
    /// It is the user's move, for this reason, so there is no deadline.
    pub awaits_user: Option<Reason>,
    /// A connectivity check failed.
    pub failed: bool,
}

impl Steps {
    /// Waits for `obstacles`. Returns whether there are none.
    pub fn require(&mut self, obstacles: Vec<Obstacle>) -> bool {
        let clear = obstacles.is_empty();
        self.blockers.extend(obstacles);
        clear
    }
}
