//! The migration's state machine: which phase follows which, and on what fact.

use podnet_crds::{Datapath, Direction, MigrationSpec, NetworkConfigSpec, PausePoint, Phase};

use crate::model::{Migration, Side, Time};

/// What has been observed. Each phase reads only the facts that end it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Milestones {
    /// No finding is an Error.
    pub no_error: bool,
    /// The spec approves this very plan.
    pub approved: bool,
    /// Every Risk is accepted.
    pub risks_accepted: bool,
    /// Every node holds a subnet of both networks and routes all of them, and kube-proxy takes both for pods.
    pub both_routed: bool,
    /// The probe pods have just reached each other, other pods, every node and the Services.
    pub checks_pass: bool,
    /// Every node gives out new addresses, and no live pod holds an old one.
    pub pods_moved: bool,
    /// No endpoint, sandbox or open connection uses an old address.
    pub old_unused: bool,
    /// Every node has dropped the old subnets.
    pub old_dropped: bool,
}

/// Why a migration stays in its phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The fact that ends the phase has not been observed. This is the only wait with a deadline.
    Unfinished,
    /// `spec.migration.paused` is set.
    Paused,
    /// `spec.migration.pauseBefore` names the next phase.
    PausedBefore(PausePoint),
}

/// The phase after `phase`, or why it must wait.
pub fn next(phase: Phase, direction: Direction, reached: &Milestones, spec: &MigrationSpec) -> Result<Phase, Wait> {
    let forward = direction == Direction::Forward;
    let (finished, following) = match phase {
        Phase::Preflight => (reached.no_error, Phase::AwaitingApproval),
        Phase::AwaitingApproval => (reached.approved && reached.risks_accepted, Phase::Preparing),
        Phase::Preparing if forward => (reached.both_routed, Phase::Canary),
        // A rollback returns to a range that worked, and must not hang on the one that it abandons: it has no checks.
        Phase::Preparing => (reached.both_routed, Phase::Moving),
        Phase::Canary => (reached.checks_pass, Phase::Moving),
        Phase::Moving => (reached.pods_moved, Phase::Verifying),
        Phase::Verifying => {
            (reached.pods_moved && reached.old_unused && (reached.checks_pass || !forward), Phase::Retiring)
        }
        Phase::Retiring => (reached.old_dropped, Phase::Completed),
        Phase::Completed => (false, Phase::Completed),
    };
    let points = [(Phase::Moving, PausePoint::Moving), (Phase::Retiring, PausePoint::Retiring)];
    let point = points.into_iter().find_map(|(before, point)| (before == following).then_some(point));
    match point.filter(|point| forward && spec.pause_before.contains(point)) {
        _ if spec.paused && phase != Phase::Preflight => Err(Wait::Paused),
        _ if !finished => Err(Wait::Unfinished),
        Some(point) => Err(Wait::PausedBefore(point)),
        None => Ok(following),
    }
}

/// Whether setting the spec back turns the migration round. From Retiring on, the old subnets are being dropped.
pub fn can_roll_back(migration: &Migration) -> bool {
    migration.is_forward() && (Phase::Preparing..Phase::Retiring).contains(&migration.phase)
}

/// Whether this spec does. A change that needs no approval gives way to any other value, so that a wrong MTU is mended by
/// one more edit.
pub fn is_taken_back(migration: &Migration, spec: &NetworkConfigSpec) -> bool {
    let other_mtu = migration.datapath.zip(Datapath::from_spec(spec)).is_some_and(|(it, asked)| asked.mtu != it.to.mtu);
    can_roll_back(migration) && (migration.is_asked(spec, Side::From) || !migration.needs_approval() && other_mtu)
}

/// Turns it round.
pub fn roll_back(migration: &mut Migration, now: Time) {
    (migration.direction, migration.pods_total) = (Direction::Rollback, 0);
    migration.enter(Phase::Preparing, now);
}

/// Whether it has only just begun, or turned round.
pub fn is_preparing(migration: &Migration) -> bool {
    migration.phase == Phase::Preparing
}

/// Whether the target has been tried, and is open to every pod.
pub fn is_past_canary(migration: &Migration) -> bool {
    migration.phase > Phase::Canary
}

/// Whether the origin is being taken down.
pub fn is_retiring(migration: &Migration) -> bool {
    migration.phase == Phase::Retiring
}

/// Whether waves decide which pods restart. They do not for a rollback, or for a pod that comes late.
pub fn keeps_to_waves(migration: &Migration) -> bool {
    migration.is_forward() && migration.phase == Phase::Moving
}

/// What the network is checked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckKind {
    BeforeMoving,
    BetweenBatches,
    BeforeRetiring,
}

/// The checks of the present phase, if it has any.
pub fn checks(migration: &Migration) -> Option<CheckKind> {
    match migration.phase {
        _ if !migration.is_forward() => None,
        Phase::Canary => Some(CheckKind::BeforeMoving),
        Phase::Moving => Some(CheckKind::BetweenBatches),
        Phase::Verifying => Some(CheckKind::BeforeRetiring),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use Phase::*;

    use super::*;

    const ALL: Milestones = Milestones {
        no_error: true,
        approved: true,
        risks_accepted: true,
        both_routed: true,
        checks_pass: true,
        pods_moved: true,
        old_unused: true,
        old_dropped: true,
    };

    fn path(start: Phase, direction: Direction, reached: Milestones, spec: &MigrationSpec) -> Vec<Phase> {
        std::iter::successors(Some(start), |phase| next(*phase, direction, &reached, spec).ok()).collect()
    }

    #[test]
    fn each_missing_fact_stops_its_own_phase() {
        for (reached, stop) in [
            (Milestones { no_error: false, ..ALL }, Preflight),
            (Milestones { approved: false, ..ALL }, AwaitingApproval),
            (Milestones { risks_accepted: false, ..ALL }, AwaitingApproval),
            (Milestones { both_routed: false, ..ALL }, Preparing),
            (Milestones { checks_pass: false, ..ALL }, Canary),
            (Milestones { pods_moved: false, ..ALL }, Moving),
            (Milestones { old_unused: false, ..ALL }, Verifying),
            (Milestones { old_dropped: false, ..ALL }, Retiring),
            (ALL, Completed),
        ] {
            assert_eq!(path(Preflight, Direction::Forward, reached, &MigrationSpec::default()).pop(), Some(stop));
        }
    }

    #[test]
    fn a_rollback_skips_the_canary_the_checks_and_the_pause_points() {
        let spec = MigrationSpec { pause_before: vec![PausePoint::Moving, PausePoint::Retiring], ..Default::default() };
        let reached = Milestones { checks_pass: false, ..ALL };
        assert_eq!(
            path(Preparing, Direction::Rollback, reached, &spec),
            [Preparing, Moving, Verifying, Retiring, Completed]
        );
        assert_eq!(next(Canary, Direction::Forward, &ALL, &spec), Err(Wait::PausedBefore(PausePoint::Moving)));
        assert_eq!(next(Verifying, Direction::Forward, &ALL, &spec), Err(Wait::PausedBefore(PausePoint::Retiring)));
    }

    #[test]
    fn a_pause_holds_every_phase_after_preflight() {
        let spec = MigrationSpec { paused: true, ..Default::default() };
        assert_eq!(path(Preflight, Direction::Forward, ALL, &spec), [Preflight, AwaitingApproval]);
        for phase in [Preparing, Canary, Moving, Verifying, Retiring] {
            assert_eq!(next(phase, Direction::Rollback, &ALL, &spec), Err(Wait::Paused));
        }
    }
}
