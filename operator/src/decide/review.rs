//! Reads the user's spec: accepts it, refuses it, proposes a migration, or starts a rollback.

use podnet_crds::{Datapath, Direction, Network, NetworkConfigSpec, Phase, Severity, Window};

use super::baseline::{first_install, forget_others, fresh};
use super::lost_state;
use super::scans::{self, ScanUrgency};
use crate::fleet::layout;
use crate::migrate::machine::{self, Milestones};
use crate::model::{
    Action, CONFIG, Cluster, Finding, History, Install, Migration, MigrationKind, Need, ObjectRef, Reason, Refusals,
    Settings, Standing, State, Stored, Template,
};
use crate::plan::{Change, Proposal, blindness, clashes, codes, halt, standing_findings, unaccepted, unobserved};
use crate::{addons, names};

/// What the spec means for the network.
#[derive(Default)]
pub struct Review<'a> {
    /// What should be stored. `None` while nothing is applied.
    pub state: Option<State>,
    pub findings: Vec<Finding>,
    /// Set when the spec is refused or waits for approval.
    pub standing: Option<Standing>,
    /// A migration that has not begun, and its phase.
    pub proposal: Option<(Proposal<'a>, Phase)>,
    /// Set while the API server refuses to show some kind.
    pub blind: Option<Standing>,
    /// Findings that stop a migration, and do not refuse the spec.
    pub halts: Vec<Finding>,
    /// The spec's template differs from the stored one, and the rollout is paused.
    pub template_held: bool,
    /// The scan of the cluster that is due.
    pub scan: Option<Action>,
    /// A migration that has yet to evict a pod has not been scanned for since the spec was last written.
    pub awaits_scan: bool,
}

/// Reviews the spec against what is stored.
pub fn review<'a>(cluster: &Cluster<'a>, install: &Install, refusals: &Refusals) -> Review<'a> {
    let unseen = unobserved(refusals);
    let mut review = read_spec(cluster, install, if refusals.hold(Need::Moves) { unseen.clone() } else { Vec::new() });
    review.blind = blindness(&unseen);
    // These stand whatever the spec asks for, and hold nothing back.
    let standing = review.state.iter().flat_map(|state| standing_findings(cluster, &addons::desired(state)));
    for finding in unseen.into_iter().chain(standing).collect::<Vec<_>>() {
        if !review.findings.iter().any(|other| (&other.code, &other.object) == (&finding.code, &finding.object)) {
            review.findings.push(finding);
        }
    }
    review
}

fn read_spec<'a>(cluster: &Cluster<'a>, install: &Install, halts: Vec<Finding>) -> Review<'a> {
    for name in names::STATE_MAPS {
        if let Some(Stored::Newer(why)) = cluster.snapshot.stored(name) {
            let message = format!("a later podnet wrote the stored state ({why}): run that release again");
            let finding = Reason::StateUnreadable.error(ObjectRef::new("ConfigMap", names::key(name)), message);
            return Review::default().refused(vec![finding]);
        }
    }
    let mut review = Review { state: cluster.snapshot.state().cloned(), halts, ..Review::default() };
    let Some(config) = cluster.snapshot.config() else { return review };
    let spec = config.spec.as_ref().map_err(|why| format!("this release cannot read the spec: {why}"));
    let (spec, wanted) = match spec.and_then(|spec| Ok((spec, Network::from_spec(spec).map_err(|e| e.to_string())?))) {
        Ok(valid) => valid,
        Err(message) => return review.refused(vec![Reason::InvalidSpec.error(CONFIG, message)]),
    };
    if lost_state::is_lost(cluster) {
        match lost_state::recover(cluster, spec, install) {
            Ok(state) => review.state = Some(state),
            Err(finding) => return review.refused(vec![finding]),
        }
    }
    let Some(mut state) = review.state.take() else {
        let (state, findings) = first_install(cluster, spec, fresh(spec, wanted, install));
        let review = review.refused(findings);
        return Review { state: review.standing.is_none().then_some(state), ..review };
    };

    forget_others(&mut state);
    state.spent_approval.take_if(|plan| plan != spec.migration.approved_plan());
    addons::of(state.applied.addon).setup.adopt(cluster.snapshot, spec, &mut state);
    let (fixed, last) = (addons::of(spec.addon.kind).preflight.fixed_settings(spec, &state), state.clone());
    let change =
        Change::new(last.applied.clone(), wanted, spec).with_datapaths(last.datapath(), Datapath::from_spec(spec));
    review = match state.running_mut() {
        Some(migration) => review.refused(fixed).steer(cluster, spec, &change, migration),
        None if change.differences.is_empty() => {
            let own = addons::of(change.to.addon).preflight.check_at_rest(cluster, spec, &change.to);
            review.refused([clashes(cluster, spec, &change.to), own, fixed].concat())
        }
        None => review.refused(fixed).propose(cluster, spec, change, &mut state),
    };
    if !review.findings.iter().any(|finding| finding.severity == Severity::Error && !review.halts.contains(finding)) {
        review.template_held = configure(cluster, spec, install, &last, &mut state);
        // A migration is stored with what its target needs, since the next pass may find a spec that names another.
        if last.running().is_none() && state.running().is_some() {
            review.template_held = configure(cluster, spec, install, &state.clone(), &mut state);
        }
    }
    Review { state: Some(state), ..review }
}

/// Takes the spec's settings and template into `state`. Returns whether a paused rollout holds the template back.
fn configure(cluster: &Cluster, spec: &NetworkConfigSpec, install: &Install, last: &State, state: &mut State) -> bool {
    state.settings = Settings::from_spec(spec);
    // An operator outside the cluster knows nothing of the install, and must not roll the agents for that.
    let install = if *install == Install::default() { &state.template.install } else { install };
    let mut template = Template::new(spec, install);
    template.layout = layout::choose(cluster, spec, &state.template);
    addons::all()
        .for_each(|addon| addon.setup.configure(cluster.snapshot, spec, last, &mut state.settings, &mut template));
    let is_held = spec.rollout.paused && template != state.template;
    if !spec.rollout.paused {
        state.template = template;
    }
    is_held
}

impl<'a> Review<'a> {
    /// Records findings. An Error among them refuses the spec.
    fn refused(mut self, findings: Vec<Finding>) -> Self {
        self.findings.extend(findings);
        let error = self.findings.iter().find(|finding| finding.severity == Severity::Error);
        self.standing = error.map(|error| error.code.clone().stalled(&error.message));
        self
    }

    /// Preflight and AwaitingApproval. They are worked out afresh in each pass, so an approval meets current facts.
    fn propose(self, cluster: &Cluster<'a>, spec: &NetworkConfigSpec, change: Change, state: &mut State) -> Self {
        let proposal = addons::propose(cluster, spec, change);
        let is_sound = proposal.findings.iter().all(|finding| finding.severity != Severity::Error);
        if is_sound && let Some(first) = proposal.change.first_part() {
            return self.propose(cluster, spec, first, state);
        }
        let mut review = self.refused(proposal.findings.clone());
        let (plan, given) = (&proposal.plan, spec.migration.approved_plan());
        let (spent, is_free) = (state.spent_approval.as_ref() == Some(plan), !proposal.change.needs_approval());
        let risks = unaccepted(&review.findings, spec.migration.accepted_risks());
        let (change, scanning) = (&proposal.change, scans::awaited(cluster, &spec.migration));
        let is_approved = is_free || given == plan && !spent;
        if review.standing.is_none() {
            let urgency = if is_approved && !risks.is_empty() { ScanUrgency::ToMend } else { ScanUrgency::None };
            review.scan = scans::due(cluster, change, urgency);
            // The status asks for an approval only once it has all the findings.
            if change.needs_scan() && change.scan(cluster.snapshot).is_none() {
                review.standing = Some(scanning.clone());
            }
        }
        let reached = Milestones {
            no_error: review.standing.is_none() && review.halts.is_empty(),
            approved: is_approved,
            risks_accepted: risks.is_empty(),
            ..Milestones::default()
        };
        let next = |phase| machine::next(phase, Direction::Forward, &reached, &spec.migration);
        let phase = next(Phase::Preflight).unwrap_or(Phase::Preflight);
        if phase == Phase::AwaitingApproval {
            let approve = format!("set spec.migration.approval.plan to {plan}");
            review.standing = Some(match next(phase) {
                _ if is_approved && !scans::is_current(cluster.snapshot, change) => scanning,
                Ok(_) if let Some(outdated) = review.findings.iter().find(|it| it.code == Reason::AgentOutdated) => {
                    Reason::AgentOutdated.waiting(&outdated.message)
                }
                Ok(_) if is_free && spec.rollout.paused => {
                    Reason::RolloutPaused.waiting("set spec.rollout.paused to false to change the MTU")
                }
                Ok(_) if let Some(opening) = Window::next_opening(&spec.migration.windows, cluster.now) => {
                    Reason::OutsideWindow.waiting(format!("the plan {plan} is approved, and {opening}"))
                }
                Ok(_) if !scans::is_fresh(cluster, change, ScanUrgency::ToBegin) => {
                    review.scan = scans::due(cluster, change, ScanUrgency::ToBegin);
                    scanning
                }
                Ok(_) => {
                    let accepted_risks = spec.migration.accepted_risks().to_vec();
                    let history = History::begin(unaccepted(&review.findings, &[]), cluster.now);
                    state.migration = Some(Migration { accepted_risks, history, ..proposal.change.begin(cluster.now) });
                    return review;
                }
                Err(_) if spent => Reason::AwaitingApproval.waiting(format!(
                    "the approval is left from an earlier run: remove it, apply that, then {approve} again"
                )),
                Err(_) if !reached.approved => {
                    let codes = codes(&risks);
                    let accept =
                        if risks.is_empty() { codes } else { format!(", and fix or accept the risks {codes}") };
                    let (pods, [_, to]) = (proposal.pods.len(), proposal.change.begin(cluster.now).ends());
                    Reason::AwaitingApproval.waiting(format!("moving to {to} restarts {pods} pods: {approve}{accept}"))
                }
                Err(_) if !reached.risks_accepted => halt(&risks),
                Err(_) => Reason::MigrationPaused.waiting("set spec.migration.paused to false to begin"),
            });
        }
        Self { proposal: Some((proposal, phase)), ..review }
    }

    /// What the spec means for a running migration. `asked` is all that it would change of what is applied.
    fn steer(self, cluster: &Cluster, spec: &NetworkConfigSpec, asked: &Change, migration: &mut Migration) -> Self {
        let mut review = self;
        if machine::is_taken_back(migration, spec) {
            machine::roll_back(migration, cluster.now);
        }
        review.findings.extend(queued(spec, asked, migration));
        if machine::can_roll_back(migration) {
            let change = Change::of(migration, spec);
            // Giving up on deleting Nodes is safe between any two turns. Taking it up needs its findings, so it is not.
            let replaces = change.strategy == MigrationKind::Replacement;
            let may_switch = replaces && migration.turn().is_none() || machine::is_preparing(migration);
            if asked.to == migration.to && migration.kind.has_sides() && may_switch {
                migration.kind = change.strategy;
            }
            // Risks matter until the first eviction. From then on only a clash of ranges or a certain crash is a reason to stop.
            let target = addons::of(change.to.addon).preflight;
            let has_evicted = addons::strategy(migration).has_evicted(migration);
            let found = if has_evicted {
                [clashes(cluster, spec, &change.to), target.check_running(cluster, &change)].concat()
            } else {
                addons::propose(cluster, spec, change.clone()).findings
            };
            let accepted = [spec.migration.accepted_risks(), &migration.accepted_risks].concat();
            let errors = found.iter().filter(|finding| finding.severity == Severity::Error);
            review.halts.extend(errors.cloned().chain(unaccepted(&found, &accepted)));
            review.findings.extend(found);
            if !has_evicted {
                let urgency = if review.halts.is_empty() { ScanUrgency::None } else { ScanUrgency::ToMend };
                review.scan = scans::due(cluster, &change, urgency);
                review.awaits_scan = !scans::is_current(cluster.snapshot, &change);
            }
        }
        review
    }
}

/// What the spec asks for beyond the running migration.
fn queued(spec: &NetworkConfigSpec, asked: &Change, migration: &Migration) -> Option<Finding> {
    let datapath = match migration.datapaths() {
        Some([_, target]) => Datapath::from_spec(spec).filter(|wanted| *wanted != target),
        None => asked.datapath.map(|change| change.to),
    };
    let (wanted, then) = match datapath {
        _ if asked.to != *migration.target() => (asked.to.to_string(), "; it then needs approval"),
        datapath => (datapath?.to_string(), ""),
    };
    let message = format!("{wanted} waits until the move to {} has ended{then}", migration.ends()[1]);
    Some(Reason::MigrationQueued.note(CONFIG, message))
}
