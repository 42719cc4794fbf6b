//! `podnet uninstall`: the one way to take the network down. Each step can be repeated, so an interrupted run resumes.

use std::io::{BufRead, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::print;
use crate::addon::{self, builtin};
use crate::model::objects::Kubelet;
use crate::model::snapshot::Snapshot;
use crate::model::some_of;
use crate::model::state::Template;
use crate::names::{self, AGENT, CLEANUP, KUBE_PROXY, NAMESPACE, OPERATOR};
use crate::observe::{Source, with_proxy_range};
use crate::runtime::client::{
    delete_manifest, describe, proxy_config_patch, proxy_restart_patch, remove_taint, status_code, timed,
};
use crate::runtime::watch::Cache;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for each step, such as 30s or 10m
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

struct Teardown {
    client: Client,
    timeout: Duration,
}

fn explained<T>(result: kube::Result<T>) -> anyhow::Result<T> {
    result.map_err(|error| anyhow!(describe(&error)))
}

/// Runs the command.
pub async fn run(args: Args, client: Client) -> anyhow::Result<()> {
    let teardown = Teardown { client, timeout: args.timeout };
    let snapshot = teardown.read().await?;
    let tracked = snapshot.state().map(|state| state.applied.addon).filter(|addon| addon.is_tracked());
    let (effect, afterwards) = match tracked {
        Some(addon) => (format!("This removes podnet. {addon:?} and its pools stay as they are."), ""),
        None => {
            let nodes = snapshot.nodes.values().count();
            let effect =
                format!("This takes the pod network down on all {nodes} nodes. Every pod loses its connections.");
            (effect, " Install another addon, then restart the pods.")
        }
    };
    if !args.yes {
        confirm(&effect)?;
    }
    print("Stopping the operator\n")?;
    teardown.delete("apps/v1", "Deployment", Some(NAMESPACE), OPERATOR).await?;
    teardown.await_no_pods(OPERATOR, &hosts(&snapshot).0).await?;
    teardown.await_no_leader().await?;
    // The operator went on working while the question was open.
    let snapshot = teardown.read().await?;
    let (reachable, unreachable) = hosts(&snapshot);
    let template = snapshot.state().map(|state| &state.template);
    ensure!(
        template.is_some() || reachable.is_empty(),
        "the podnet-state ConfigMap is gone: install the chart again, then repeat this"
    );
    teardown.restore_kube_proxy(&snapshot).await?;
    // A pod cannot be torn down once its node has no CNI config.
    for probe in [names::CONTROL_PROBE, names::CANARY_PROBE] {
        teardown.delete("v1", "Pod", Some(NAMESPACE), probe).await?;
        teardown.await_no_pods(probe, &reachable).await?;
    }
    if let Some(template) = template.filter(|_| tracked.is_none()) {
        print("Cleaning the hosts\n")?;
        for workload in addon::workloads(template, &[]) {
            for manifest in workload.manifests.iter().rev() {
                explained(timed(delete_manifest(&teardown.client, manifest)).await)?;
            }
            teardown.await_no_pods(workload.name, &reachable).await?;
        }
        teardown.clean_hosts(template, &reachable).await?;
    }
    print("Removing podnet's objects\n")?;
    teardown.clean_nodes(&[reachable, unreachable.clone()].concat()).await?;
    teardown.remove_objects(snapshot.maps.iter().filter_map(|(key, _)| key.strip_prefix("kube-system/"))).await?;
    if !unreachable.is_empty() {
        let nodes = some_of(unreachable.iter().map(|(name, _)| name));
        eprintln!("podnet: could not clean {nodes}: there, empty /etc/cni/net.d, delete /var/lib/podnet, and reboot");
    }
    print(&format!("podnet is gone. If Helm installed it, finish with `helm uninstall`.{afterwards}\n"))
}

fn confirm(effect: &str) -> anyhow::Result<()> {
    eprint!("{effect} Type \"uninstall\" to go on: ");
    let mut answer = String::new();
    std::io::stdin().lock().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        eprintln!();
    }
    ensure!(answer.trim() == "uninstall", "nothing was changed; pass --yes to go on without being asked");
    Ok(())
}

type Host<'a> = (&'a str, &'a crate::model::objects::Node);
type Hosts<'a> = [Host<'a>];

/// The nodes that podnet has set up: those that can be reached, and the others.
fn hosts(snapshot: &Snapshot) -> (Vec<Host<'_>>, Vec<Host<'_>>) {
    let table = snapshot.table();
    let set_up = snapshot.nodes.iter().filter(|(name, node)| !node.mirror.is_empty() || table.peers.contains_key(name));
    set_up.partition(|(_, node)| node.kubelet != Kubelet::Unreachable)
}

impl Teardown {
    /// The Nodes and podnet's ConfigMaps, unless they show that podnet must stay for now.
    async fn read(&self) -> anyhow::Result<Snapshot> {
        let cache = Cache::default();
        explained(cache.load(ConfigMap::scope(self.client.clone()), ListParams::default()).await)?;
        explained(cache.load(Node::scope(self.client.clone()), ListParams::default()).await)?;
        let snapshot = std::mem::take(&mut *cache.lock());
        ensure!(
            snapshot.state().is_none_or(|state| !state.applied.addon.is_tracked() || state.running().is_none()),
            "a migration has split the nodes between two pools: with the operator running, let it finish or roll it \
             back, then run this again"
        );
        Ok(snapshot)
    }

    /// Undoes what a running migration has changed. The state, which is about to go, has the only copy of the original.
    async fn restore_kube_proxy(&self, snapshot: &Snapshot) -> anyhow::Result<()> {
        let Some(original) = snapshot.state().and_then(|state| state.running()?.kube_proxy.as_ref()) else {
            return Ok(());
        };
        let text = snapshot.proxy_config().and_then(|config| with_proxy_range(&config.text, &original.range));
        print("Restoring kube-proxy's settings\n")?;
        let (maps, sets) = (ConfigMap::scope(self.client.clone()), DaemonSet::scope(self.client.clone()));
        let params = PatchParams::default();
        let patch = match text.zip(snapshot.maps.version(&names::key(KUBE_PROXY))) {
            Some((text, version)) => {
                explained(timed(maps.patch(KUBE_PROXY, &params, &proxy_config_patch(version, &text))).await)?;
                proxy_restart_patch(&format!("uninstall/{version}"), original.min_ready_seconds)
            }
            // No restart: that would put someone else's edit in force.
            None => {
                eprintln!(
                    "podnet: kube-proxy's ConfigMap has changed: set its clusterCIDR back to {:?}",
                    original.range
                );
                Patch::Merge(json!({"spec": {"minReadySeconds": original.min_ready_seconds}}))
            }
        };
        match timed(sets.patch(KUBE_PROXY, &params, &patch)).await {
            Err(error) if status_code(&error) == Some(404) => Ok(()),
            patched => explained(patched).map(drop),
        }
    }

    async fn delete(&self, api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> anyhow::Result<()> {
        let manifest =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        let deleted = timed(delete_manifest(&self.client, &manifest)).await;
        deleted.map_err(|error| anyhow!("cannot delete {kind} {name}: {}", describe(&error)))
    }

    /// Waits until `holds` is true of the pods named `name` on each of `hosts`.
    async fn await_pods(
        &self,
        name: &str,
        hosts: &Hosts<'_>,
        what: &str,
        holds: impl Fn(&[bool]) -> bool,
    ) -> anyhow::Result<()> {
        let (started, pods) = (Instant::now(), Api::<Pod>::namespaced(self.client.clone(), NAMESPACE));
        let label = if name == addon::weave::NAME { "name" } else { names::NAME_LABEL };
        let params = ListParams::default().labels(&format!("{label}={name}"));
        loop {
            let mut readiness: std::collections::HashMap<String, Vec<bool>> = Default::default();
            for pod in explained(timed(pods.list(&params)).await)?.into_iter().map(Source::compact) {
                readiness.entry(pod.node).or_default().push(pod.ready);
            }
            let behind = hosts
                .iter()
                .map(|(node, _)| *node)
                .filter(|node| !holds(readiness.get(*node).map_or(&[], Vec::as_slice)));
            let behind: Vec<&str> = behind.collect();
            if behind.is_empty() {
                return Ok(());
            }
            ensure!(
                started.elapsed() < self.timeout,
                "{name} pods {what} on {}: look at them, then run this again",
                some_of(behind)
            );
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn await_no_pods(&self, name: &str, hosts: &Hosts<'_>) -> anyhow::Result<()> {
        self.await_pods(name, hosts, "are still running", <[bool]>::is_empty).await
    }

    /// An operator outside the cluster, or one that Flux or Argo CD brought back, would put everything back.
    async fn await_no_leader(&self) -> anyhow::Result<()> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), NAMESPACE);
        let holder = || async {
            let spec =
                explained(timed(leases.get_opt(OPERATOR)).await)?.and_then(|lease| lease.spec).unwrap_or_default();
            anyhow::Ok(spec.holder_identity.zip(spec.renew_time))
        };
        let Some(first) = holder().await? else { return Ok(()) };
        tokio::time::sleep(Duration::from_secs(5)).await;
        match holder().await?.filter(|second| *second != first) {
            Some((name, _)) => bail!(
                "the operator {name} is still running: stop it, and anything that reinstalls it, then run this again"
            ),
            None => Ok(()),
        }
    }

    async fn clean_hosts(&self, template: &Template, hosts: &Hosts<'_>) -> anyhow::Result<()> {
        let (params, manifest) =
            (PatchParams::apply(names::MANAGER).force(), Patch::Apply(builtin::cleanup_daemon_set(template)));
        explained(timed(DaemonSet::scope(self.client.clone()).patch(CLEANUP, &params, &manifest)).await)?;
        self.await_pods(CLEANUP, hosts, "have not finished", |ready| ready.contains(&true)).await?;
        self.delete("apps/v1", "DaemonSet", Some(NAMESPACE), CLEANUP).await?;
        self.await_no_pods(CLEANUP, hosts).await
    }

    async fn clean_nodes(&self, hosts: &Hosts<'_>) -> anyhow::Result<()> {
        let (nodes, params) = (Node::scope(self.client.clone()), PatchParams::default());
        let condition =
            Patch::Strategic(json!({"status": {"conditions": [{"type": "NetworkUnavailable", "$patch": "delete"}]}}));
        let annotation = Patch::Merge(json!({"metadata": {"annotations": {names::SUBNETS_ANNOTATION: null}}}));
        for (name, _) in hosts {
            explained(timed(nodes.patch_status(name, &params, &condition)).await)?;
            let taints = explained(timed(nodes.patch(name, &params, &annotation)).await)?.compact().taints;
            let own = taints
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, it)| [names::MOVING_TAINT, names::UNMOVED_TAINT].contains(&&*it.key));
            for (index, taint) in own {
                explained(timed(nodes.patch(name, &params, &remove_taint(&taint.key, index)?)).await)?;
            }
        }
        Ok(())
    }

    /// The state goes last, since a repeated run needs it.
    async fn remove_objects(&self, maps: impl Iterator<Item = &str>) -> anyhow::Result<()> {
        let (rbac, admission, own) =
            ("rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1", Some(NAMESPACE));
        let mut objects = vec![
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, "networkconfigs.podnet.dev"),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, "nodenetworks.podnet.dev"),
            (admission, "ValidatingAdmissionPolicyBinding", None, AGENT),
            (admission, "ValidatingAdmissionPolicy", None, AGENT),
            ("coordination.k8s.io/v1", "Lease", own, OPERATOR),
        ];
        for account in [AGENT, OPERATOR] {
            objects.extend(["ClusterRoleBinding", "ClusterRole"].map(|kind| (rbac, kind, None, account)));
            objects.extend(["RoleBinding", "Role"].map(|kind| (rbac, kind, own, account)));
            objects.push(("v1", "ServiceAccount", own, account));
        }
        let maps =
            maps.filter(|name| name.starts_with(names::PEERS_MAP)).chain([names::SAVED_NODE_MAP, names::STATE_MAP]);
        objects.extend(maps.map(|name| ("v1", "ConfigMap", own, name)));
        for (api_version, kind, namespace, name) in objects {
            self.delete(api_version, kind, namespace, name).await?;
        }
        Ok(())
    }
}
