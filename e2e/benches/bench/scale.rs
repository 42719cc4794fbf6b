//! Whole migrations of a large cluster: two real nodes, for the probe pods and a real agent, and the rest simulated.

use std::time::Instant;

use kube::Client;
use podnet_crds::Phase;
use podnet_e2e::{AuditWrite, Background, Cluster, Release, SERVERS, secs, wait_until};
use serde_json::json;

use crate::agent::{self, Inbox};
use crate::fleet::{self, Fleet, Templates};
use crate::report::{Report, Target};
use crate::{RUNS, api, process};

pub const RANGES: [&str; 2] = ["10.128.0.0/11", "100.96.0.0/11"];
pub const OPERATOR: &str = ":podnet-operator";
/// Pods on each node where growth is measured, and where memory is.
const FEW_PODS: usize = 2;
pub const MANY_PODS: usize = 30;

/// What one migration cost.
pub struct Cost {
    pub cpu: f64,
    pub writes: Vec<AuditWrite>,
    events: f64,
    kibibytes: f64,
    agent_peak: f64,
    pub seconds: f64,
}

pub struct Scale {
    pub fleet: Fleet,
    pub operator: Background,
    pub client: Client,
    migrations: usize,
    pub cluster: Cluster,
}

/// How the cost of a migration grows with the cluster.
pub fn growth(report: &mut Report) {
    let (mut scale, nodes) = (Scale::start(None), crate::nodes());
    let [small, large] = [nodes / 10, nodes].map(|nodes| {
        scale.fleet.grow(nodes);
        scale.wait_ready();
        scale.fleet.fill(&scale.cluster, FEW_PODS);
        scale.wait_quiet();
        Vec::from_iter((0..RUNS).map(|_| scale.migrate(FEW_PODS)))
    });
    let mut compare = |work: &str, unit: &str, figure: fn(&Cost) -> f64, target: Target| {
        let [small, large] = [&small, &large].map(|costs| Vec::from_iter(costs.iter().map(figure)));
        report.add(&format!("{work}, {nodes} nodes against {}", nodes / 10), unit, &large, &small, target);
    };
    compare("Operator's CPU in a migration", " s", |cost| cost.cpu, Target::None);
    compare("Operator's API writes in it", "", |cost| cost.writes.len() as f64, Target::AtMostTimes(12.0));
    compare("Watch events that one agent receives in it", "", |cost| cost.events, Target::None);
    compare("Their size", " KiB", |cost| cost.kibibytes, Target::None);
}

/// What an agent of the large cluster takes and does.
pub fn agent(report: &mut Report) {
    let (mut scale, nodes) = (Scale::start(None), crate::nodes());
    scale.fleet.grow(nodes);
    scale.wait_ready();
    scale.fleet.fill(&scale.cluster, FEW_PODS);
    let work = format!("Agent's peak memory with {nodes} peers, migrating");
    report.add(&work, " MiB", &[scale.migrate(FEW_PODS).agent_peak], &[], Target::AtMost(32.0));
    let rates = Vec::from_iter((0..RUNS).map(|_| agent::probes_a_second(&scale.cluster)));
    report.add(&format!("Its probes a second with {nodes} peers"), "/s", &rates, &[], Target::AtMost(10.0));
    let (all, others): (Vec<f64>, Vec<f64>) =
        (0..RUNS).map(|_| agent::add_peer(&scale.cluster, &mut scale.fleet)).unzip();
    report.add("Changes on a host when one peer joins", "", &all, &[], Target::None);
    report.add("Those that are not that peer's, in all runs", "", &[others.iter().sum()], &[], Target::AtMost(0.0));
}

impl Scale {
    /// The large cluster with its full load of pods, and an operator that starts cold, so that its first list counts.
    pub fn loaded(release: Option<&Release>) -> Self {
        let mut scale = Self::start(release);
        scale.fleet.grow(crate::nodes());
        scale.wait_ready();
        scale.wait_quiet();
        scale.operator.kill();
        scale.fleet.fill(&scale.cluster, MANY_PODS);
        scale.operator = process::operator_of(&scale.cluster, release);
        scale.cluster.patch_spec(&json!({"migration": {"progressDeadlineSeconds": 1200}}));
        scale.wait_ready();
        scale
    }

    /// With the working tree's podnet, or an earlier release.
    fn start(release: Option<&Release>) -> Self {
        let cluster = Cluster::builder("bench-scale").blank_hosts().nodes(2).pod_cidr(None).start();
        let mut node = fleet::template(&cluster, &["nodes", "--field-selector=metadata.name=node2"]);
        let conditions = node["status"]["conditions"].as_array_mut().into_iter().flatten();
        conditions.filter(|it| it["type"] == "Ready").for_each(|ready| ready["status"] = "True".into());
        node["spec"] = json!({});
        let (spec, outside) = (json!({"podNetwork": {"cidrs": [RANGES[0]]}}), ["--set", "operator.replicas=0"]);
        match release {
            Some(release) => cluster.install_release(release, &spec, &outside),
            None => cluster.install(&spec, &outside),
        }
        let operator = process::operator_of(&cluster, release);
        cluster.wait_condition("Ready", "True", secs(180));
        cluster.load_traffic_image();
        cluster.kubectl(&["apply", "-f", "e2e/manifests/servers.yaml"]);
        cluster.wait_pods("default", "app=server", SERVERS);
        let templates = Templates {
            node,
            agent: fleet::template(
                &cluster,
                &["pods", "-n", "kube-system", "-l", "app.kubernetes.io/name=podnet-agent"],
            ),
            pod: fleet::template(&cluster, &["pods"]),
            replica_set: fleet::template(&cluster, &["replicasets"]),
            deployment: fleet::template(&cluster, &["deployments"]),
        };
        cluster.kubectl(&["delete", "--cascade=foreground", "-f", "e2e/manifests/servers.yaml"]);
        cluster.stop_service(1, "kube-controller-manager");
        cluster.stop_service(1, "kube-scheduler");
        for node in [1, 2] {
            // The real hosts answer the probes' pings in place of the simulated nodes and pods.
            let rule = format!("iifname \"veth*\" icmp type echo-request dnat to {}", podnet_e2e::node_ipv4(node));
            let chain = format!("chain pings {{ type nat hook prerouting priority -110; {rule}; }}");
            cluster.on_node(node, &format!("nft 'table ip simulated {{ {chain}; }}'"));
        }
        let client = api::client(&cluster);
        Self { fleet: Fleet::start(&cluster, &client, templates), operator, client, migrations: 0, cluster }
    }

    pub fn wait_ready(&self) {
        api::wait_status(&self.client, "every node to be ready", secs(1200), |status| {
            status.is("Ready") && status.nodes.as_ref().is_some_and(|it| it.ready as usize == self.fleet.nodes + 2)
        });
    }

    /// Ready comes before the new Nodes' conditions are all written, which is no part of a migration.
    pub fn wait_quiet(&self) {
        wait_until("the operator to write only its Lease", secs(600), || {
            let mark = self.cluster.audit_mark();
            std::thread::sleep(secs(4));
            self.cluster.writes_since(mark).iter().all(|it| !it.user.ends_with(OPERATOR) || it.resource == "leases")
        });
    }

    /// Migrates to the other range, from the edit of the spec until Ready.
    pub fn migrate(&mut self, pods_per_node: usize) -> Cost {
        self.migrate_with(self.fleet.nodes * pods_per_node, |_| {})
    }

    /// The same for so many pods, with something to do `meanwhile`.
    pub fn migrate_with(&mut self, pods: usize, meanwhile: impl FnOnce(&mut Fleet)) -> Cost {
        self.migrations += 1;
        let (cluster, range) = (&self.cluster, RANGES[self.migrations % 2]);
        let (mark, inbox, cpu) = (cluster.audit_mark(), Inbox::open(&self.client), process::cpu(&self.operator));
        cluster.patch_spec(&json!({"podNetwork": {"cidrs": [range]}, "migration": {"approval": null}}));
        api::wait_status(&self.client, "a plan", secs(600), |status| {
            status.migration.as_ref().is_some_and(|it| it.phase == Phase::AwaitingApproval)
        });
        cluster.approve(&[]);
        let started = Instant::now();
        meanwhile(&mut self.fleet);
        api::wait_status(&self.client, "the migration to end", secs(5400), |status| {
            assert!(!status.is("Stalled"), "{status:#?}");
            status.is("Ready")
        });
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), process::cpu(&self.operator) - cpu);
        let writes = Vec::from_iter(cluster.writes_since(mark).into_iter().filter(|it| it.user.ends_with(OPERATOR)));
        let evicted = writes.iter().filter(|it| it.resource == "pods/eviction" && it.code == 201).count();
        assert_eq!(evicted, pods, "each pod is evicted once");
        let ((events, kibibytes), agent_peak) = (inbox.close(), agent::take_peak(cluster));
        eprintln!(
            "    {} nodes, {evicted} pods: {seconds:.0} s, {cpu:.1} s of CPU, {} writes",
            self.fleet.nodes,
            writes.len()
        );
        Cost { cpu, writes, events, kibibytes, agent_peak, seconds }
    }
}
