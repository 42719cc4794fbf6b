//! Makes Builtin's device and routes, at rest and in a change of the backend or the MTU.

use ipnet::IpNet;
use podnet_crds::{Backend, PathReport, RetuningReport};
use serde_json::json;

use super::nat;
use super::retuning::{HostProgress, SizedBackend, WantedDatapath};
use super::routes::{self, Identity, choose_mtu};
use crate::host::probes::DatapathTrial;
use crate::host::resizer::Mailbox;
use crate::host::{Desired, Detour, Host, HostReconciler, Orders, PRIMARY, SPARE, remove, update};
use crate::manifests::RUN_DIR;
use crate::model::{DatapathTransition, Problem, Stage, clip, some_of};

/// The file that says what the host sends by during a change.
const SENT: &str = "sent-by";

/// What has been made.
pub struct Built {
    pub host: Host,
    pub desired: Desired,
    /// The MTU of new pods.
    pub mtu: u32,
    /// Set when the MTU that is asked for cannot work, and the detected one is used instead.
    pub bad_mtu: Option<Problem>,
    pub trial: Option<DatapathTrial>,
    pub report: Option<RetuningReport>,
}

/// Brings the host to what the header says.
pub async fn keep(
    reconciler: &mut HostReconciler,
    orders: &Orders<'_>,
    serving: &[IpNet],
    mut host: Host,
) -> Result<Built, Problem> {
    let Orders { header, own, whole, .. } = *orders;
    let datapath = header.datapath(reconciler.mtu);
    let (mailbox, record) = (Mailbox::of(&reconciler.disk), reconciler.disk.path(RUN_DIR, SENT));
    let (mtu, bad_mtu) = choose_mtu(own, &host, datapath)?;
    let (asked, mut untried) = (SizedBackend { backend: datapath.backend, mtu }, Vec::new());
    let mut setting = WantedDatapath::at_rest(asked);
    if let Some(retuning) = header.retuning {
        let (mtu, misfit) = choose_mtu(own, &host, retuning.other)?;
        untried.extend(misfit.map(|problem| problem.message));
        let progress = HostProgress {
            sent: std::fs::read(&record).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()),
            answer: mailbox.answer(),
            has_pods: own.subnets.iter().any(|subnet| host.pods_in(subnet) > 0),
        };
        let other = SizedBackend { backend: retuning.other.backend, mtu };
        setting = WantedDatapath::new(retuning, retuning.seen_from(datapath).resizes(), [asked, other], progress);
    }
    let WantedDatapath { sent, tunnel, is_mixed, sizes, trial, mut report } = setting;

    let node = reconciler.name.clone();
    let by = |backend| {
        routes::desired(Identity { node: &node, own, serving, backend, mtu: tunnel.unwrap_or(sent.mtu) }, &orders.table)
    };
    reconciler.keep_table(nat::TABLE, nat::chains(header, &own.subnets, serving, tunnel.is_some())).await?;
    let needs_detour = is_mixed || trial.is_some() && tunnel.is_some();
    let detour = if needs_detour { header.retuning } else { None };
    if let Some(DatapathTransition { other, .. }) = detour {
        let (sends_by, tries) = (is_mixed.then_some(sent.backend), other.backend);
        let detour = Detour { pod_ranges: &header.pod_ranges, own: &own.subnets, sends_by, tries };
        reconciler.keep_detour(&detour, by(Backend::Vxlan)?, whole).await?;
        host = reconciler.netlink.observe(PRIMARY).await?;
    }
    let mut desired = by(if is_mixed { Backend::Vxlan } else { sent.backend })?;
    if is_mixed {
        let direct = by(Backend::HostGateway)?;
        (desired.routes, desired.unroutable) =
            (desired.routes.into_iter().chain(direct.routes).collect(), direct.unroutable);
    }
    host = reconciler.build(&mut desired, host, whole).await?;
    // A peer that only the tunnel reaches fails the trial, and works as before.
    if is_mixed && sent.backend == Backend::Vxlan && !desired.unroutable.is_empty() {
        untried.push(format!("there is no direct route to {}", some_of(&desired.unroutable)));
        let tunnelled = by(Backend::Vxlan)?;
        desired = Desired { routes: tunnelled.routes.into_iter().chain(desired.routes).collect(), ..tunnelled };
        host = reconciler.build(&mut desired, reconciler.netlink.observe(PRIMARY).await?, whole).await?;
    }
    if detour.is_none() {
        reconciler.remove_detour().await?;
    }
    if header.retuning.is_some() {
        update(&record, &json!(sent).to_string())?;
    } else {
        remove(&record)?;
    }
    mailbox.order(sizes)?;
    if header.retuning.is_some_and(|it| it.stage == Stage::Try)
        && let Some(report) = &mut report
        && let Some(why) = untried.first()
    {
        report.trial = Some(PathReport { unavailable: clip(why, 500), ..PathReport::default() });
    }
    Ok(Built { host, desired, mtu, bad_mtu, trial, report })
}

/// Takes it all off the host.
pub async fn dismantle(reconciler: &mut HostReconciler) -> anyhow::Result<()> {
    reconciler.keep_table(nat::TABLE, Vec::new()).await?;
    reconciler.remove_detour().await?;
    reconciler.dismantle(SPARE).await?;
    reconciler.dismantle(PRIMARY).await
}
