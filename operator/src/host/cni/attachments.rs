//! The pods on this host, as the container runtime recorded them when it set their network up.
//!
//! containerd and CRI-O both keep a file for each, until they have torn it down.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;

use crate::host::{Disk, Host, Link, LinkKind, names_in};
use crate::manifests::CNI_CACHE_DIR;

/// One pod's place on one network.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachment {
    pub container_id: String,
    pub if_name: String,
    pub network_name: String,
    cni_args: Vec<(String, String)>,
    capability_args: Capabilities,
    result: CniResult,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Capabilities {
    port_mappings: Option<Vec<HostPort>>,
}

/// A port of the host that leads to the pod. containerd writes its fields in upper case.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPort {
    #[serde(alias = "HostPort")]
    pub host_port: u16,
    #[serde(alias = "ContainerPort")]
    pub container_port: u16,
    #[serde(alias = "Protocol")]
    pub protocol: String,
    #[serde(rename = "hostIP", alias = "HostIP")]
    pub host_ip: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct CniResult {
    interfaces: Vec<Interface>,
    ips: Vec<Address>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Interface {
    name: String,
    /// Empty for one on the host.
    sandbox: String,
}

/// One of the pod's addresses.
#[derive(Debug, Deserialize)]
pub struct Address {
    /// With the prefix length of its subnet.
    pub address: IpNet,
    pub gateway: Option<IpAddr>,
}

impl Attachment {
    /// The pod, as `namespace/name`.
    pub fn pod(&self) -> String {
        let arg = |name: &str| self.cni_args.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value);
        format!("{}/{}", arg("K8S_POD_NAMESPACE"), arg("K8S_POD_NAME"))
    }

    pub fn addresses(&self) -> &[Address] {
        &self.result.ips
    }

    /// The file at which the runtime has mounted its network namespace.
    pub fn namespace_file(&self) -> Option<&str> {
        self.result.interfaces.iter().map(|it| it.sandbox.as_str()).find(|path| !path.is_empty())
    }

    pub fn host_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.capability_args.port_mappings.iter().flatten()
    }

    /// Its interfaces on the host: any bridge, and then its veth. `None` if one is gone, as the veth is once the pod is.
    pub fn links<'a>(&self, host: &'a Host, veth_prefix: Option<&str>) -> Option<Vec<&'a Link>> {
        let named = self.result.interfaces.iter().filter(|it| it.sandbox.is_empty()).map(|it| it.name.as_str());
        let unreported = veth_prefix.zip(self.container_id.get(..7)).map(|(prefix, id)| format!("{prefix}{id}"));
        let links = named.chain(unreported.as_deref()).map(|name| host.links.iter().find(|link| link.name == name));
        // A chained plugin may add a device of its own, as `bandwidth` does.
        links.filter(|link| link.is_none_or(|link| link.kind != LinkKind::Other)).collect()
    }
}

/// The records, by path. Each is read once.
#[derive(Default)]
pub struct Attachments(BTreeMap<PathBuf, Attachment>);

impl Attachments {
    /// Catches up with the host.
    pub fn refresh(&mut self, disk: &Disk) {
        // Multus keeps the records of the networks that it delegates to.
        let directories = ["results", "multus/results"].map(|name| disk.path(CNI_CACHE_DIR, name));
        let paths = directories.iter().flat_map(|directory| {
            names_in(directory).into_iter().filter(|name| !name.ends_with("-lo")).map(|name| directory.join(name))
        });
        let read = |path: &PathBuf| serde_json::from_slice(&std::fs::read(path).ok()?).ok();
        let known = paths.filter_map(|path| Some((self.0.remove(&path).or_else(|| read(&path))?, path)));
        self.0 = known.map(|(attachment, path)| (path, attachment)).collect();
    }

    pub fn all(&self) -> impl Iterator<Item = &Attachment> {
        self.0.values()
    }

    /// Those on the network with this name.
    pub fn on(&self, network: &str) -> impl Iterator<Item = &Attachment> {
        self.0.values().filter(move |attachment| attachment.network_name == network)
    }
}
