//! `podnet uninstall`: the one way to take the network down. Each step can be repeated, so an interrupted run resumes.

mod hosts;

use std::collections::BTreeSet;
use std::io::{BufRead, IsTerminal};
use std::time::Duration;

use anyhow::{bail, ensure};
use hosts::Teardown;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::output::{explained, print};
use crate::addons;
use crate::api::{
    Cache, Source, annotate, delete_manifest, proxy_config_patch, proxy_restart_patch, status_code, timed,
};
use crate::manifests::lacks_supervisor;
use crate::model::{Map, Snapshot, State, Stored, shard_index, some_of, with_proxy_range};
use crate::names::{self, AGENT, KUBE_PROXY, NAME_LABEL, NAMESPACE, OPERATOR, UNINSTALL_MAP};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for each step, such as 30s or 10m
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<()> {
    let mut teardown = Teardown { client, timeout: args.timeout, hosts: BTreeSet::new(), away: BTreeSet::new() };
    let snapshot = read(&mut teardown).await?;
    let unmanaged = snapshot.state().map(|state| state.applied.addon).filter(|addon| addon.is_unmanaged());
    let (effect, afterwards) = match unmanaged {
        Some(addon) => {
            let stays = if addon.is_tracked() {
                format!("{addon:?} and its pools stay as they are")
            } else {
                "The addon stays as it is".into()
            };
            let is_confined = snapshot.nodes.values().any(|node| node.labels.contains_key(names::ADDON_LABEL));
            let advice =
                " Nothing gives new nodes the label podnet.dev/addon any more: drop it from the addon's nodeSelector.";
            (format!("This removes podnet. {stays}."), if is_confined { advice } else { "" })
        }
        None if snapshot.state().is_none() && unfinished(&snapshot).is_some() => {
            (format!("This takes podnet's network off {}.", some_of(&teardown.hosts)), "")
        }
        None => {
            let nodes = snapshot.nodes.values().count();
            let effect =
                format!("This takes the pod network down on all {nodes} nodes. Every pod loses its connections.");
            (effect, " Install another addon, then restart the pods.")
        }
    };
    known_state(&teardown, &snapshot)?;
    if !args.yes {
        confirm(&effect)?;
    }
    print("Stopping the operator\n")?;
    teardown.delete("apps/v1", "Deployment", Some(NAMESPACE), OPERATOR).await?;
    teardown.await_no_pods(NAME_LABEL, OPERATOR).await?;
    await_no_leader(&teardown).await?;
    // The operator went on working while the question was open.
    let snapshot = read(&mut teardown).await?;
    let state = known_state(&teardown, &snapshot)?;
    restore_kube_proxy(&teardown, &snapshot).await?;
    // A pod cannot be torn down once its node has no CNI config.
    for probe in [names::CONTROL_PROBE, names::CANARY_PROBE] {
        teardown.delete("v1", "Pod", Some(NAMESPACE), probe).await?;
        teardown.await_no_pods(NAME_LABEL, probe).await?;
    }
    // After an unfinished run, objects of these names and the pods on the nodes belong to the next addon.
    let is_first_run = snapshot.state().is_some();
    if state.is_some() && unmanaged.is_none() {
        print("Cleaning the hosts\n")?;
    }
    for workload in snapshot.state().into_iter().flat_map(addons::all_workloads) {
        for manifest in workload.manifests.iter().rev() {
            explained(timed(delete_manifest(&teardown.client, manifest)).await)?;
        }
        teardown.await_no_pods(workload.label, workload.name).await?;
    }
    // Beside an unmanaged addon the agent has put nothing on the hosts.
    if unmanaged.is_some() {
        (teardown.hosts, teardown.away) = Default::default();
    }
    let mut uncleaned = teardown.away.clone();
    if unmanaged.is_none()
        && let Some(state) = state
    {
        if !is_first_run {
            teardown.require_empty_hosts().await?;
        }
        uncleaned = teardown.clean_hosts(&state.template).await?;
        if is_first_run {
            teardown.record_cut_off(state.applied.addon).await?;
        }
    }
    print("Removing podnet's objects\n")?;
    keep_for_next_run(&teardown, if uncleaned.is_empty() { None } else { state }).await?;
    teardown.clean_nodes(&uncleaned).await?;
    remove_objects(&teardown, &snapshot, uncleaned.is_empty()).await?;
    ensure!(
        uncleaned.is_empty(),
        "podnet is gone from the cluster, but not from {}, which could not be reached: bring each back or delete its \
         Node, then run this again",
        some_of(uncleaned)
    );
    print(&format!("podnet is gone. If Helm installed it, finish with `helm uninstall`.{afterwards}\n"))
}

/// The state that says what to take off the hosts. It may be missing only if there is no host to clean.
fn known_state<'a>(teardown: &Teardown, snapshot: &'a Snapshot) -> anyhow::Result<Option<&'a State>> {
    let state = snapshot.state().or(unfinished(snapshot));
    ensure!(
        state.is_some() || teardown.hosts == teardown.away,
        "the podnet-state ConfigMap is gone: with the chart installed, run the command that `podnet status` names for \
         StateLost, then repeat this"
    );
    Ok(state)
}

/// The state that an earlier run kept, for the hosts that it could not clean.
fn unfinished(snapshot: &Snapshot) -> Option<&State> {
    match snapshot.maps.get(&names::key(UNINSTALL_MAP))? {
        Map::State(Stored::Whole(state)) => Some(state),
        _ => None,
    }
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

/// The Nodes and podnet's objects, unless they show that podnet must stay for now.
async fn read(teardown: &mut Teardown) -> anyhow::Result<Snapshot> {
    let cache = Cache::default();
    explained(cache.load(ConfigMap::scope(teardown.client.clone()), ListParams::default()).await)?;
    explained(cache.load(Node::scope(teardown.client.clone()), ListParams::default()).await)?;
    explained(cache.load(DaemonSet::scope(teardown.client.clone()), ListParams::default()).await)?;
    let snapshot = std::mem::take(&mut *cache.lock());
    let fix = "upgrade the chart and let the agents roll out, or use that release's command line";
    ensure!(!snapshot.daemon_sets.values().any(lacks_supervisor), "an earlier podnet release runs the addon: {fix}");
    ensure!(
        snapshot.state().is_none_or(|state| !state.applied.addon.is_tracked() || state.running().is_none()),
        "a migration has split the nodes between two pools: with the operator running, let it finish or roll it \
         back, then run this again"
    );
    ensure!(
        snapshot.state().and_then(State::running).is_none_or(|migration| !migration.to.addon.is_unmanaged()),
        "a migration has split the nodes between two addons: with the operator running, let it finish or roll it back, \
         then run this again"
    );
    teardown.find_hosts(&snapshot);
    Ok(snapshot)
}

/// Undoes what a running migration has changed.
async fn restore_kube_proxy(teardown: &Teardown, snapshot: &Snapshot) -> anyhow::Result<()> {
    let Some(original) = snapshot.state().and_then(|state| state.running()?.kube_proxy.as_ref()) else {
        return Ok(());
    };
    let text = snapshot.proxy_config().and_then(|config| with_proxy_range(&config.text, &original.range));
    print("Restoring kube-proxy's settings\n")?;
    let (maps, sets) = (ConfigMap::scope(teardown.client.clone()), DaemonSet::scope(teardown.client.clone()));
    let params = PatchParams::default();
    let patch = match text.zip(snapshot.maps.version(&names::key(KUBE_PROXY))) {
        Some((text, version)) => {
            explained(timed(maps.patch(KUBE_PROXY, &params, &proxy_config_patch(version, &text))).await)?;
            proxy_restart_patch(&format!("uninstall/{version}"), original.min_ready_seconds)
        }
        // No restart: that would put someone else's edit in force.
        None => {
            eprintln!("podnet: kube-proxy's ConfigMap has changed: set its clusterCIDR back to {:?}", original.range);
            Patch::Merge(json!({"spec": {"minReadySeconds": original.min_ready_seconds}}))
        }
    };
    for patch in [patch, annotate(names::ORIGINAL_ANNOTATION, None)] {
        match timed(sets.patch(KUBE_PROXY, &params, &patch)).await {
            Err(error) if status_code(&error) == Some(404) => {}
            patched => drop(explained(patched)?),
        }
    }
    Ok(())
}

/// An operator outside the cluster, or one that Flux or Argo CD brought back, would put everything back.
async fn await_no_leader(teardown: &Teardown) -> anyhow::Result<()> {
    let leases = Api::<Lease>::namespaced(teardown.client.clone(), NAMESPACE);
    let holder = || async {
        let spec = explained(timed(leases.get_opt(OPERATOR)).await)?.and_then(|lease| lease.spec).unwrap_or_default();
        anyhow::Ok(spec.holder_identity.zip(spec.renew_time))
    };
    let Some(first) = holder().await? else { return Ok(()) };
    tokio::time::sleep(Duration::from_secs(5)).await;
    match holder().await?.filter(|second| *second != first) {
        Some((name, _)) => {
            bail!("the operator {name} is still running: stop it, and anything that reinstalls it, then run this again")
        }
        None => Ok(()),
    }
}

/// Keeps a state under another name, where no later install takes it for its own.
async fn keep_for_next_run(teardown: &Teardown, state: Option<&State>) -> anyhow::Result<()> {
    let Some(state) = state else { return Ok(()) };
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": UNINSTALL_MAP}, "data": state.encode()});
    let (maps, params) = (ConfigMap::scope(teardown.client.clone()), PatchParams::apply(names::MANAGER).force());
    explained(timed(maps.patch(UNINSTALL_MAP, &params, &Patch::Apply(map))).await).map(drop)
}

/// The state goes last, since a repeated run needs it.
async fn remove_objects(teardown: &Teardown, snapshot: &Snapshot, is_last_run: bool) -> anyhow::Result<()> {
    let (rbac, admission, own) = ("rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1", Some(NAMESPACE));
    let mut objects = vec![
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, "networkconfigs.podnet.dev"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, "nodenetworks.podnet.dev"),
        ("coordination.k8s.io/v1", "Lease", own, OPERATOR),
    ];
    for account in [AGENT, OPERATOR] {
        objects.extend(["ClusterRoleBinding", "ClusterRole"].map(|kind| (rbac, kind, None, account)));
        objects.extend(["RoleBinding", "Role"].map(|kind| (rbac, kind, own, account)));
        objects.push(("v1", "ServiceAccount", own, account));
    }
    for policy in names::ADMISSION_POLICIES {
        objects.push((admission, "ValidatingAdmissionPolicyBinding", None, policy));
        objects.push((admission, "ValidatingAdmissionPolicy", None, policy));
    }
    let is_table = |name: &&str| *name == names::PEERS_MAP || shard_index(name).is_some();
    let table = snapshot.maps.iter().filter_map(|(key, _)| key.strip_prefix("kube-system/")).filter(is_table);
    let maps = table
        .chain([names::SAVED_NODE_MAP, names::STATE_COPY_MAP, names::STATE_MAP])
        .chain(is_last_run.then_some(UNINSTALL_MAP));
    objects.extend(maps.map(|name| ("v1", "ConfigMap", own, name)));
    for (api_version, kind, namespace, name) in objects {
        teardown.delete(api_version, kind, namespace, name).await?;
    }
    Ok(())
}
