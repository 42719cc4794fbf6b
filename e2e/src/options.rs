//! The shape of a cluster.

use crate::Cluster;

/// How kube-proxy programs Services.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxyMode {
    /// `mode: iptables`.
    Iptables,
    /// `mode: nftables`.
    Nftables,
    /// `mode: ipvs`, which an [emulated](Options::emulated) node has the kernel for.
    Ipvs,
}

/// Builds a [`Cluster`]. Begin with [`Cluster::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) label: String,
    pub(crate) nodes: u32,
    pub(crate) busy_as: u32,
    pub(crate) is_emulated: bool,
    pub(crate) settings: Vec<(&'static str, String)>,
}

impl Options {
    pub(crate) fn new(label: &str) -> Self {
        // Each setting is named, so that one in the user's environment cannot change a test.
        Self { label: label.to_owned(), nodes: 3, busy_as: 0, is_emulated: false, settings: Vec::new() }
            .pod_cidr(Some("10.244.0.0/16"))
            .service_cidr("10.96.0.0/16")
            .controllers("*")
            .proxy_mode(ProxyMode::Iptables)
            .proxy_cidr("")
            .set("PODNET_PROXY_LAYOUT", "process")
            .set("PODNET_INSTALLER", "none")
            .set("PODNET_HOSTS", "hardened")
            .set("PODNET_KERNEL", "host")
    }

    /// How many nodes start (default 3). With 0, the control plane runs alone.
    pub fn nodes(self, nodes: u32) -> Self {
        Self { nodes, ..self }
    }

    /// For a test that keeps the cores busier than its nodes suggest: it takes its turn as one of that many nodes.
    pub fn busy_as(self, nodes: u32) -> Self {
        Self { busy_as: nodes, ..self }
    }

    /// The controller manager's `--cluster-cidr` (default `10.244.0.0/16`). With `None`, Nodes get no `podCIDR`.
    pub fn pod_cidr(self, cidrs: Option<&str>) -> Self {
        self.set("PODNET_POD_CIDR", cidrs.unwrap_or_default())
    }

    /// The Service ranges, comma-separated (default `10.96.0.0/16`). Their families are also the nodes'.
    pub fn service_cidr(self, cidrs: &str) -> Self {
        self.set("PODNET_SERVICE_CIDR", cidrs)
    }

    /// Both families, IPv4 first: adds `fd00:10:244::/56` for pods and `fd00:10:96::/112` for Services.
    pub fn dual_stack(self) -> Self {
        self.pod_cidr(Some("10.244.0.0/16,fd00:10:244::/56")).service_cidr("10.96.0.0/16,fd00:10:96::/112")
    }

    /// IPv6 alone: `fd00:10:244::/56` for pods and `fd00:10:96::/112` for Services.
    pub fn ipv6_only(self) -> Self {
        self.pod_cidr(Some("fd00:10:244::/56")).service_cidr("fd00:10:96::/112")
    }

    /// The controller manager's `--controllers` (default `*`).
    pub fn controllers(self, controllers: &str) -> Self {
        self.set("PODNET_CONTROLLERS", controllers)
    }

    /// kube-proxy's mode (default iptables).
    pub fn proxy_mode(self, mode: ProxyMode) -> Self {
        let mode = match mode {
            ProxyMode::Iptables => "iptables",
            ProxyMode::Nftables => "nftables",
            ProxyMode::Ipvs => "ipvs",
        };
        self.set("PODNET_PROXY_MODE", mode)
    }

    /// kube-proxy's `clusterCIDR` (default empty).
    pub fn proxy_cidr(self, cidrs: &str) -> Self {
        self.set("PODNET_PROXY_CIDR", cidrs)
    }

    /// Runs kube-proxy as a DaemonSet in kubeadm's layout, not as a process on each node.
    pub fn proxy_daemonset(self) -> Self {
        self.set("PODNET_PROXY_LAYOUT", "daemonset")
    }

    /// Has kubeadm build the cluster, with its own kube-proxy and CoreDNS. There is then no audit log.
    pub fn kubeadm(self) -> Self {
        self.set("PODNET_INSTALLER", "kubeadm")
    }

    /// Leaves the nodes without the strict `rp_filter` of node 1 and the `FORWARD` policy of `DROP` of node 2.
    pub fn blank_hosts(self) -> Self {
        self.set("PODNET_HOSTS", "blank")
    }

    /// Has each node boot Debian's kernel in QEMU, with the control plane on a host of its own. That takes the whole
    /// machine, and every wait of the test gets longer.
    pub fn emulated(self) -> Self {
        Self { is_emulated: true, ..self }.busy_as(100).set("PODNET_KERNEL", "debian")
    }

    /// Starts the cluster. Its Nodes are registered on return, and NotReady until they have a network.
    #[track_caller]
    pub fn start(self) -> Cluster {
        Cluster::launch(&self)
    }

    fn set(mut self, variable: &'static str, value: &str) -> Self {
        self.settings.push((variable, value.to_owned()));
        self
    }
}
