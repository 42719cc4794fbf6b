//! Hosts with CNI directories, plugins and libraries of their own.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

const CONFIG: &str = "/etc/containerd/config.toml";
const ELSEWHERE: &str = "s|/opt/cni/bin|/var/lib/theirs/bin|; s|/etc/cni/net.d|/var/lib/theirs/net.d|";

fn assert_pods_start(cluster: &Cluster, name: &str) {
    ready(cluster);
    cluster.start_server_pod(name, 1, Some(31999));
    assert_eq!(cluster.call_from_lan((node_ipv4(1), 31999), 0).unwrap().server, name);
    cluster.kubectl(&["delete", "pod", name, "--now"]);
}

/// Gives containerd on node 1 another config, and the old one back in the usual place if it is `hidden`.
fn move_directories(cluster: &Cluster, hidden: bool) {
    cluster.stop_service(1, "containerd");
    cluster.on_node(1, &format!("rm /run/containerd/containerd.sock; sed -i.old '{ELSEWHERE}' {CONFIG}"));
    cluster.start_service(1, "containerd");
    wait_for("containerd", secs(60), || cluster.try_on_node(1, "ctr --timeout 5s version"));
    if hidden {
        cluster.on_node(1, &format!("mv {CONFIG}.old {CONFIG}"));
    }
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn directories_that_another_user_owns_are_written_and_stay_theirs() {
    let cluster = Cluster::builder("owner").nodes(1).blank_hosts().start();
    cluster.on_node(1, "chown 1001:1001 /etc/cni/net.d /opt/cni/bin; chmod 700 /etc/cni/net.d");
    cluster.install(&spec(&[OLD]), &[]);
    assert_pods_start(&cluster, "server");
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    let left = cluster.on_node(1, "find /etc/cni/net.d /opt/cni/bin -printf '%p %U %m\\n'");
    assert_eq!(left, "/etc/cni/net.d 1001 700\n/opt/cni/bin 1001 755");
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_directories_in_containerds_config_are_found() {
    let cluster = Cluster::builder("found").nodes(1).start();
    move_directories(&cluster, false);
    cluster.install(&spec(&[OLD]), &[]);
    assert_pods_start(&cluster, "server");
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_eq!(cluster.on_node(1, "find /var/lib/theirs/* /opt/cni/bin /etc/cni/net.d -mindepth 1"), "");
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn directories_that_cannot_be_found_come_from_the_spec() {
    let cluster = Cluster::builder("named").nodes(1).start();
    move_directories(&cluster, true);
    let cni = json!({"binDir": "/var/lib/theirs/bin", "confDir": "/var/lib/theirs/net.d/"});
    cluster.install(&with(spec(&[OLD]), json!({"addon": {"cni": cni}})), &[]);
    assert_pods_start(&cluster, "server");
    assert_eq!(cluster.on_node(1, "find /opt/cni/bin /etc/cni/net.d -mindepth 1"), "");
    for bad in ["opt/cni/bin", "/opt/../etc", "/", "/opt/cni bin", "/opt/$(reboot)"] {
        let config = config_manifest(&with(spec(&[OLD]), json!({"addon": {"cni": {"binDir": bad}}})));
        assert_mentions(
            &format!("{:#}", cluster.try_apply(&config).unwrap_err()),
            &["spec.addon.cni.binDir", "give an absolute path"],
        );
    }
}

/// Stands in for a `portmap` from before version 1.0 of the CNI specification.
const OLD_PLUGIN: &str = r#"cat >/opt/cni/bin/portmap <<'END'
#!/bin/sh
config=$(cat)
if echo "$config" | grep -qE '"cniVersion": ?"1'; then echo '{"code": 1, "msg": "incompatible CNI versions"}'; exit 1; fi
echo "$CNI_COMMAND" >>/run/portmap-calls
echo "$config" | /usr/lib/cni/portmap
END
chmod +x /opt/cni/bin/portmap"#;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_hosts_old_plugins_serve_and_podnets_own_need_no_c_library() {
    let cluster = Cluster::builder("plugins").nodes(1).start();
    cluster.on_node(1, OLD_PLUGIN);
    cluster.install(&spec(&[OLD]), &[]);
    assert_pods_start(&cluster, "server");
    assert_mentions(&cluster.on_node(1, "cat /run/portmap-calls"), &["ADD"]);

    cluster.on_node(1, "mkdir -p /var/lib/bare/opt; cp -a /opt/cni /var/lib/bare/opt/");
    for plugin in ["ptp", "bridge", "host-local", "loopback"] {
        let versions = cluster.on_node(1, &format!("CNI_COMMAND=VERSION chroot /var/lib/bare /opt/cni/bin/{plugin}"));
        assert_mentions(&versions, &["supportedVersions"]);
    }
}
