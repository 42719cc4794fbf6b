//! What a host is to be at one stage of a change of the backend or the MTU. No I/O.

use podnet_crds::{Backend, PathReport, RetuningReport};

use crate::host::probes::DatapathTrial;
use crate::host::resizer::{ResizeAnswer, Sizes};
use crate::model::{DatapathTransition, Stage};

/// A backend, with the MTU that pods get with it on this host.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SizedBackend {
    pub backend: Backend,
    pub mtu: u32,
}

/// What the host is like so far.
pub struct HostProgress {
    /// What it sent by in its last pass of this change.
    pub sent: Option<SizedBackend>,
    pub answer: Option<ResizeAnswer>,
    pub has_pods: bool,
}

/// What it is to be.
#[derive(Debug, PartialEq)]
pub struct WantedDatapath {
    /// What its routes send by.
    pub sent: SizedBackend,
    /// The MTU of its tunnel, if it has one.
    pub tunnel: Option<u32>,
    /// It accepts both backends.
    pub is_mixed: bool,
    /// The order for its running pods.
    pub sizes: Option<Sizes>,
    pub trial: Option<DatapathTrial>,
    pub report: Option<RetuningReport>,
}

impl WantedDatapath {
    /// A host outside any change.
    pub fn at_rest(sent: SizedBackend) -> Self {
        let tunnel = (sent.backend == Backend::Vxlan).then_some(sent.mtu);
        Self { sent, tunnel, is_mixed: false, sizes: None, trial: None, report: None }
    }

    /// A host that is told to send by `asked`, in a change whose other end is `other`.
    ///
    /// Its routes take larger packets before its pods send them, and go on taking them until its pods have stopped.
    pub fn new(
        retuning: DatapathTransition,
        resizes: bool,
        [asked, other]: [SizedBackend; 2],
        progress: HostProgress,
    ) -> Self {
        let HostProgress { sent, answer, has_pods } = progress;
        let accepted = if retuning.stage == Stage::Drop { None } else { Some(other) };
        let accepts = accepted.map_or(asked.mtu, |other| other.mtu.max(asked.mtu));
        let sizes = resizes.then_some(Sizes { sends: asked.mtu, accepts });
        // A rollback does not wait for a resizer that has never run.
        let is_resized = answer.as_ref().map_or(retuning.returns || !has_pods, |answer| answer.sizes == sizes);
        let resizing = resizes && !is_resized;
        let sent = accepted.filter(|other| resizing && other.mtu > asked.mtu && sent == Some(*other)).unwrap_or(asked);

        let is_mixed = accepted.is_some_and(|other| other.backend != asked.backend);
        let tunnel = [sent, asked].into_iter().chain(accepted).find(|way| way.backend == Backend::Vxlan);
        // A smaller packet needs no proof.
        let sends = retuning.stage == Stage::Try && (is_mixed || other.mtu > asked.mtu);
        let trial = (retuning.stage <= Stage::Try).then_some(DatapathTrial { mtu: other.mtu, sends });
        let passed = PathReport { crossed: true, settled: true, ..PathReport::default() };
        let report = RetuningReport {
            resizing,
            unresized: match answer {
                Some(answer) if resizes => answer.failure,
                _ => String::new(),
            },
            trial: (retuning.stage == Stage::Try && !sends).then_some(passed),
        };
        Self { sent, tunnel: tunnel.map(|way| way.mtu), is_mixed, sizes, trial, report: Some(report) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use podnet_crds::Datapath;

    const TUNNEL: SizedBackend = SizedBackend { backend: Backend::Vxlan, mtu: 1450 };
    const SMALL: SizedBackend = SizedBackend { backend: Backend::Vxlan, mtu: 1300 };
    const DIRECT: SizedBackend = SizedBackend { backend: Backend::HostGateway, mtu: 1500 };

    /// Two hosts follow every stage at their own pace, and turn round at any of them.
    #[test]
    fn no_host_ever_sends_what_the_other_or_its_own_route_does_not_take() {
        let pairs =
            [[TUNNEL, SMALL], [SMALL, TUNNEL], [TUNNEL, DIRECT], [DIRECT, TUNNEL], [SMALL, DIRECT], [DIRECT, SMALL]];
        for (seed, [from, to]) in (0..600).zip(pairs.into_iter().cycle()) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut stages = vec![(Stage::Accept, [from, to]), (Stage::Try, [from, to]), (Stage::Switch, [to, from])];
            stages.truncate(random.usize(1..=5));
            let returns = stages.len() < 3 || random.bool();
            let (forward, last) = (stages.len(), if returns { [from, to] } else { [to, from] });
            stages.extend([(Stage::Switch, last), (Stage::Drop, last)]);

            let start = Sizes { sends: from.mtu, accepts: from.mtu };
            let mut hosts = [0, 1].map(|_| (WantedDatapath::at_rest(from), start, None::<Sizes>));
            for (index, (stage, ways)) in stages.into_iter().enumerate() {
                let retuning =
                    DatapathTransition { other: Datapath::default(), stage, returns: returns && index >= forward };
                let mut confirmed = [false; 2];
                while confirmed != [true; 2] && !(returns && index + 1 == forward && random.u8(..4) == 0) {
                    let n = random.usize(..2);
                    let (setting, pods, answered) = &mut hosts[n];
                    if let Some(order) = setting.sizes
                        && random.bool()
                    {
                        (*pods, *answered) = (order, Some(order));
                    } else {
                        let answer =
                            answered.map(|sizes| ResizeAnswer { sizes: Some(sizes), ..ResizeAnswer::default() });
                        let progress = HostProgress { sent: Some(setting.sent), answer, has_pods: true };
                        *setting = WantedDatapath::new(retuning, true, ways, progress);
                        confirmed[n] |= setting.report.as_ref().is_some_and(|report| !report.resizing);
                    }
                    for ((sender, sending, _), (receiver, receiving, _)) in hosts.iter().zip(hosts.iter().rev()) {
                        assert!(sending.sends <= sender.sent.mtu && sending.sends <= receiving.accepts, "seed {seed}");
                        assert!(receiver.is_mixed || receiver.sent.backend == sender.sent.backend, "seed {seed}");
                    }
                }
            }
            let end = Sizes { sends: last[0].mtu, accepts: last[0].mtu };
            assert!(hosts.iter().all(|(setting, pods, _)| setting.sent == last[0] && *pods == end), "seed {seed}");
        }
    }
}
