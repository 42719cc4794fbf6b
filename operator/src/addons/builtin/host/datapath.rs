//! Makes Builtin's device and routes, at rest and in a change of the backend or the MTU.

use ipnet::IpNet;
use podnet_crds::{Backend, PathReport, RetuningReport};
use serde_json::json;

use super::nat;
use super::retuning::{Progress, Setting, Way};
use super::routes::{self, Identity, choose_mtu};
use crate::host::paths::Trial;
use crate::host::resizer::Mailbox;
use crate::host::{Desired, Detour, Host, Keeper, Orders, PRIMARY, SPARE, remove, update};
use crate::manifests::RUN_DIR;
use crate::model::{Problem, Retuning, Stage, clip, some_of};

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
    pub trial: Option<Trial>,
    pub report: Option<RetuningReport>,
}

/// Brings the host to what the header says.
pub async fn keep(
    keeper: &mut Keeper,
    orders: &Orders<'_>,
    serving: &[IpNet],
    mut host: Host,
) -> Result<Built, Problem> {
    let Orders { header, own, whole, .. } = *orders;
    let datapath = header.datapath(keeper.mtu);
    let (mailbox, record) = (Mailbox::of(&keeper.disk), keeper.disk.path(RUN_DIR, SENT));
    let (mtu, bad_mtu) = choose_mtu(own, &host, datapath)?;
    let (asked, mut untried) = (Way { backend: datapath.backend, mtu }, Vec::new());
    let mut setting = Setting::at_rest(asked);
    if let Some(retuning) = header.retuning {
        let (mtu, misfit) = choose_mtu(own, &host, retuning.other)?;
        untried.extend(misfit.map(|problem| problem.message));
        let progress = Progress {
            sent: std::fs::read(&record).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()),
            answer: mailbox.answer(),
            has_pods: own.subnets.iter().any(|subnet| host.pods_in(subnet) > 0),
        };
        let other = Way { backend: retuning.other.backend, mtu };
        setting = Setting::new(retuning, retuning.seen_from(datapath).resizes(), [asked, other], progress);
    }
    let Setting { sent, tunnel, is_mixed, sizes, trial, mut report } = setting;

    let node = keeper.name.clone();
    let by = |backend| {
        routes::desired(Identity { node: &node, own, serving, backend, mtu: tunnel.unwrap_or(sent.mtu) }, &orders.table)
    };
    keeper.keep_table(nat::TABLE, nat::chains(header, &own.subnets, serving, tunnel.is_some())).await?;
    let needs_detour = is_mixed || trial.is_some() && tunnel.is_some();
    let detour = if needs_detour { header.retuning } else { None };
    if let Some(Retuning { other, .. }) = detour {
        let (sends_by, tries) = (is_mixed.then_some(sent.backend), other.backend);
        let detour = Detour { pod_ranges: &header.pod_ranges, own: &own.subnets, sends_by, tries };
        keeper.keep_detour(&detour, by(Backend::Vxlan)?, whole).await?;
        host = keeper.netlink.observe(PRIMARY).await?;
    }
    let mut desired = by(if is_mixed { Backend::Vxlan } else { sent.backend })?;
    if is_mixed {
        let direct = by(Backend::HostGateway)?;
        (desired.routes, desired.unroutable) =
            (desired.routes.into_iter().chain(direct.routes).collect(), direct.unroutable);
    }
    host = keeper.build(&mut desired, host, whole).await?;
    // A peer that only the tunnel reaches fails the trial, and works as before.
    if is_mixed && sent.backend == Backend::Vxlan && !desired.unroutable.is_empty() {
        untried.push(format!("there is no direct route to {}", some_of(&desired.unroutable)));
        let tunnelled = by(Backend::Vxlan)?;
        desired = Desired { routes: tunnelled.routes.into_iter().chain(desired.routes).collect(), ..tunnelled };
        host = keeper.build(&mut desired, keeper.netlink.observe(PRIMARY).await?, whole).await?;
    }
    if detour.is_none() {
        keeper.remove_detour().await?;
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
pub async fn dismantle(keeper: &mut Keeper) -> anyhow::Result<()> {
    keeper.keep_table(nat::TABLE, Vec::new()).await?;
    keeper.remove_detour().await?;
    keeper.dismantle(SPARE).await?;
    keeper.dismantle(PRIMARY).await
}
