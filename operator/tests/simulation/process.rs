//! A company's change process: windows, waves and Risks that are accepted one object at a time.

use std::sync::Arc;

use podnet::model::{Labels, Migration, Pod, PodTemplate};
use podnet_crds::{NetworkConfigSpec, Phase, Wave, Window, cidr};

use crate::world::World;

/// The namespaces of the waves, in order. `default` is in none.
const WAVES: [&str; 2] = ["staging", "dev"];

/// The window is the first minute of every two.
fn is_open(second: u32) -> bool {
    second % 120 < 60
}

fn wave_of(pod: &Pod) -> usize {
    WAVES.iter().position(|name| *name == pod.template.namespace).unwrap_or(WAVES.len())
}

fn is_bare(pod: &Pod) -> bool {
    pod.template.namespace == "dev"
}

impl World {
    /// Gives some schedules windows, and some waves.
    pub fn choose_process(&mut self) {
        for name in WAVES.into_iter().chain(["default"]) {
            self.api.namespaces.put(name, Labels::from([("tier".into(), name.into())]));
        }
        if self.one_in(4) {
            let window =
                Window { start: "*/2 * * * *".into(), duration: "1m".into(), time_zone: Some("Asia/Tokyo".into()) };
            self.user.spec.migration.windows = vec![window];
        }
        for name in WAVES.into_iter().take(if self.one_in(3) { 2 } else { 0 }) {
            let mut wave = Wave { name: name.into(), pause_after: self.random.bool(), ..Wave::default() };
            wave.namespace_selector.match_labels.insert("tier".into(), name.into());
            self.user.spec.migration.waves.push(wave);
        }
    }

    /// One second of a developer who starts bare pods, and of the engineer who answers for them.
    pub fn tend_process(&mut self) {
        let pace = &self.user.spec.migration;
        if pace.windows.is_empty() && pace.waves.is_empty() {
            return;
        }
        if self.one_in(60) && self.api.pods.find(is_bare).len() < 2 {
            let node = self.random.choice(self.hosts.keys()).unwrap().clone();
            self.create_pod(None, &node, Arc::new(PodTemplate { namespace: "dev".into(), ..PodTemplate::default() }));
        }
        if self.one_in(25) {
            self.accept_bare_pods();
        }
    }

    /// The entries that accept the bare pods that exist now.
    pub fn bare_pod_risks(&self) -> Vec<String> {
        self.api.pods.find(is_bare).iter().map(|key| format!("BarePod:Pod/{key}")).collect()
    }

    /// Adds them to the spec.
    pub fn accept_bare_pods(&mut self) {
        for entry in self.bare_pod_risks() {
            let accepted = &mut self.user.spec.migration.approval.get_or_insert_default().accepted_risks;
            accepted.extend((!accepted.contains(&entry)).then_some(entry));
        }
    }

    /// Checks the restart of a pod against the spec that its pass began with, in the second `began`.
    pub fn check_process(
        &self,
        key: &str,
        pod: &Pod,
        spec: &NetworkConfigSpec,
        began: u32,
        seen: &[Pod],
    ) -> Vec<&'static str> {
        let (running, pace): (&Migration, _) =
            (self.ledger.state.as_ref().unwrap().running().unwrap(), &spec.migration);
        let mut reached = Vec::new();
        if is_bare(pod) {
            let earlier = running.history.accepted.iter().filter(|_| !running.is_forward());
            let mut accepted = pace.accepted_risks().iter().chain(&running.accepted_risks).chain(earlier);
            assert!(accepted.any(|it| *it == format!("BarePod:Pod/{key}")), "{key} is evicted on another's acceptance");
            reached.push("accepted-by-object");
        }
        if !pace.windows.is_empty() && !is_open(began) {
            assert!(!running.is_forward() || running.turn().is_some(), "an eviction outside the window");
            reached.push(if running.is_forward() { "turn-past-window" } else { "rollback-outside-window" });
        }
        if !pace.waves.is_empty() && running.is_forward() && running.drain.is_none() && running.phase == Phase::Moving {
            let is_old =
                |address: &_| cidr::covers(&running.from.cidrs, *address) && !cidr::covers(&running.to.cidrs, *address);
            let earlier = seen.iter().find(|it| wave_of(it) < wave_of(pod) && it.addresses.iter().any(is_old));
            assert!(earlier.is_none(), "{key} restarts ahead of {earlier:?}");
            assert!(
                pace.waves.iter().take(wave_of(pod)).all(|it| !it.pause_after),
                "{key} restarts past a wave's pause"
            );
            reached.push(["first-wave", "second-wave", "last-wave"][wave_of(pod)]);
        }
        reached
    }

    /// Checks that a migration took a step, in a pass of the second `began`, only within its window.
    pub fn check_window(before: Option<&Migration>, after: &Migration, spec: Option<&NetworkConfigSpec>, began: u32) {
        let step = |it: &Migration| (it.started, it.phase, it.turn().is_some());
        let is_new = before.is_none_or(|before| step(before) != step(after) && before.turn().is_none());
        let is_closed = spec.is_some_and(|spec| !spec.migration.windows.is_empty()) && !is_open(began);
        assert!(!(is_new && after.is_forward() && is_closed), "{:?} or a turn begins outside the window", after.phase);
    }
}
