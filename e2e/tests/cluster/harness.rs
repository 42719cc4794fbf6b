//! What the other tests rely on: a cluster that leaves nothing behind, and a recording that misses nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use podnet_e2e::{Background, Cluster, cluster_script, secs, take_turn, wait_until};
use serde_json::json;

/// The processes whose command line names the cluster's state.
fn processes_of(state: &Path) -> Vec<PathBuf> {
    let state = state.to_string_lossy();
    let names_state = |process: &PathBuf| {
        String::from_utf8_lossy(&fs::read(process.join("cmdline")).unwrap_or_default()).contains(state.as_ref())
    };
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(names_state).collect()
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_cluster_goes_down_when_its_owner_is_killed() {
    take_turn(1);
    let name = format!("orphan-{}", process::id());
    let state = Path::new(&env::var("PODNET_STATE").unwrap_or("/tmp/podnet-clusters".into())).join(&name);
    let mut owner = Background::start(Command::new("sleep").arg("180"));
    let mut up = Command::new(cluster_script());
    up.args(["up", "1"]).env("PODNET_CLUSTER", &name).env("PODNET_OWNER", owner.id().to_string());
    Background::start(&mut up).finish(secs(150)).into_result().unwrap();

    let cgroups = fs::read_to_string(state.join("node1/cgroups")).unwrap();
    let cgroups_left = || cgroups.lines().filter(|cgroup| Path::new(cgroup).exists()).count();
    assert!(cgroups_left() > 0);
    assert!(processes_of(&state).len() >= 5, "the control plane and the node are running");

    owner.kill();

    wait_until("the cluster's state to be deleted", secs(60), || !state.exists());
    wait_until("the cluster's processes to end", secs(10), || processes_of(&state).is_empty());
    assert_eq!(cgroups_left(), 0);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_recording_resumes_when_its_watch_ends_and_admits_a_gap() {
    let cluster = Cluster::builder("recorder").nodes(0).start();
    // The API server ends each of these watches after a second.
    let url = "/api/v1/configmaps?fieldSelector=metadata.name=counter&timeoutSeconds=1";
    let recorder = cluster.record(url, |map| map["data"]["count"].to_string());
    let set = |count: usize| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "counter"}, "data": {"count": count.to_string()}});
        cluster.kubectl_stdin(&["apply", "--validate=false", "-f", "-"], &map.to_string());
    };
    (0..60).for_each(set);
    wait_until("every version to be recorded", secs(30), || recorder.lines().len() == 60);

    // No watch can start before the beginning of the API server's cache, which a restart moves to the present.
    cluster.kubectl(&["create", "configmap", "unwatched"]);
    cluster.restart_api_server();
    set(60);
    wait_until("the recording to go on", secs(60), || recorder.lines_seen().len() == 61);
    assert!(catch_unwind(AssertUnwindSafe(|| recorder.lines())).is_err());
}
