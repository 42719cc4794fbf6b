//! An uninstall that leaves something behind, and the install after it.

use podnet_e2e::*;

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn podnet_installs_again_over_the_pods_that_an_uninstall_cut_off() {
    let cluster = Cluster::builder("again").nodes(2).blank_hosts().start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    let [kept, deleted] = [("kept", 1), ("deleted", 2)].map(|(name, node)| cluster.start_server_pod(name, node, None));
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    cluster.helm(&["uninstall", "podnet", "-n", "kube-system"]);
    // It cannot end without a CNI config.
    cluster.kubectl(&["delete", "pod", &deleted.name, "--wait=false"]);

    cluster.install(&spec(&[NEW]), &[]);
    // The other node may report first.
    wait_until("the pod that is cut off to be named", secs(120), || {
        cluster.try_kubectl(&["get", "networkconfigs", "-o", "json"]).is_ok_and(|it| it.contains("default/kept"))
    });
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "PodsCutOff"), &["default/kept", "delete"]);
    cluster.kubectl(&["delete", "pod", &kept.name]);
    cluster.wait_pods("default", "", 0);
    ready(&cluster);
    let (near, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, None));
    assert_eq!(cluster.call_from_pod("near", (far.ips[0], TRAFFIC_PORT), 0).unwrap().source, near.ips[0]);
    assert!(!cluster.kubectl(&["get", "nodes", "-o", "jsonpath={..annotations}"]).contains("cut-off"));
    assert_no_trace(&cluster, OLD);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_uninstall_fails_until_it_has_cleaned_a_node_that_was_off() {
    let cluster = Cluster::builder("off").nodes(2).start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    cluster.halt(2);
    wait_reason(&cluster, "Degraded", "True", "NodeUnreachable");
    let first = cluster.podnet(&["uninstall", "--yes"]);
    assert_eq!(first.code, Some(1), "{first:?}");
    assert_mentions(&first.stderr, &["node2", "run this again"]);
    assert_host_is_clean(&cluster, 1);

    cluster.join(2);
    wait_until("node2 to report", secs(60), || {
        !cluster.kubectl(&["get", "node", "node2", "-o", "jsonpath={.status.conditions}"]).contains("NodeStatusUnknown")
    });
    // The next addon, which uses the plugins that podnet left there.
    let next = r#"{"cniVersion": "0.3.1", "name": "next", "type": "bridge", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.9.0.0/24"}}"#;
    cluster.on_node(2, &format!("echo '{next}' >/etc/cni/net.d/05-next.conf"));
    cluster.start_server_pod("theirs", 2, None);
    assert_mentions(&cluster.podnet(&["uninstall", "--yes"]).stderr, &["pods work on node2"]);
    cluster.kubectl(&["delete", "pod", "theirs"]);
    cluster.on_node(2, "rm /etc/cni/net.d/05-next.conf");
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_host_is_clean(&cluster, 2);
    assert_no_trace(&cluster, OLD);
    assert!(!cluster.kubectl(&["get", "nodes,configmaps", "-n", "kube-system", "--show-labels"]).contains("podnet"));
}

/// Someone else's rule in each table, and every way into an addon's chains.
const PLANTED: &str = "for table in filter nat mangle raw; do
      iptables -t $table -N ADDON-IN; iptables -t $table -N THEIRS; iptables -t $table -A OUTPUT -j THEIRS
      iptables -t $table -A OUTPUT -j ADDON-IN; iptables -t $table -A THEIRS -p udp --dport 9 -g ADDON-IN
    done";

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_supervisor_removes_an_addons_chains_from_every_table_and_no_others() {
    let cluster = shared_control_plane();
    let saved = cluster.on_lan(&format!("{PLANTED}\niptables-save"));
    let removals = ::podnet::host::removals(&saved, &["ADDON"], &[]).concat();
    let left = cluster.on_lan(&format!("echo '{removals}' | iptables-restore --noflush; iptables-save"));
    assert_eq!((left.matches("ADDON").count(), left.matches("-A OUTPUT -j THEIRS").count()), (0, 4), "{left}");
}
