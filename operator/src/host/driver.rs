//! What the agent asks of an addon on its host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use async_trait::async_trait;
use ipnet::IpNet;
use podnet_crds::{AddonReport, NodeNetworkStatus, Subnet};

use super::probes::Access;
use super::{Disk, Host, HostReconciler, Orders, Supervisor};
use crate::model::Problem;

/// What an addon has on a host.
#[derive(Default)]
pub struct Profile {
    /// The file name of its CNI config, and the name that this usually gives the network.
    pub config: &'static str,
    pub network: &'static str,
    /// The CNI plugins that its own pod brings.
    pub plugins: &'static [&'static str],
    /// An nftables table that the agent keeps only beside it.
    pub table: Option<&'static str>,
    /// How its veths' names begin, where its plugin does not report them. The sandbox's id follows.
    pub veth_prefix: Option<&'static str>,
    /// How the names begin of the links by which its pods' packets reach the host. An unmanaged addon guards its own.
    pub pod_links: Option<&'static str>,
    /// It has its own rules for forwarding, and accepting its traffic without them would lift its policies.
    pub filters: bool,
    /// What runs in its own pod, if it has one.
    pub supervisor: Option<&'static dyn Supervisor>,
}

/// An addon's side of the host.
#[async_trait(?Send)]
pub trait HostDriver {
    /// What it has there.
    fn profile(&self) -> Profile;

    /// How many pods are attached to it. `subnets` are the node's.
    fn sandboxes(&self, host: &Host, subnets: &[IpNet]) -> usize;

    /// Has it run as ordered, and judges whether it works. Its own findings go into `report`.
    async fn serve(
        &self,
        reconciler: &mut HostReconciler,
        orders: &Orders<'_>,
        host: Host,
        report: Serving<'_>,
    ) -> Served;

    /// Whether new pods get their addresses as the NodeNetwork's subnets say.
    fn has_in_force(&self, _disk: &Disk, _subnets: &[Subnet]) -> bool {
        true
    }

    /// Takes its network in `ranges` off the host. Returns whether that is gone.
    async fn leave(&self, reconciler: &mut HostReconciler, ranges: &str) -> anyhow::Result<bool>;
}

/// What an addon fills in.
pub struct Serving<'a> {
    pub node: &'a mut NodeNetworkStatus,
    pub addon: &'a mut AddonReport,
    /// How its pods are attached, for the standing checks.
    pub access: &'a mut Option<Access>,
    /// With a policy engine: each address of an attached pod, with the pod's key.
    pub pods: &'a BTreeMap<IpAddr, String>,
}

/// How a pass falls short.
#[derive(Debug)]
pub enum SyncError {
    /// The agent could not do its part, so the pass ends and confirms nothing.
    Unfinished(Problem),
    /// It has done its part, and the network still has this problem.
    Faulty(Problem),
}

impl From<anyhow::Error> for SyncError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unfinished(error.into())
    }
}

/// How a pass of an addon went.
pub type Served = Result<(), SyncError>;
