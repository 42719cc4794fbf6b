//! Runs flanneld in the ranges that the agent names, and again when they change, so a wider range restarts no pod.

use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, bail};
use async_trait::async_trait;
use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::CONFIG;
use crate::addons::flannel::FlannelAddon;
use crate::addons::flannel::settings::HAS_POLICY;
use crate::host::system::command;
use crate::host::{Order, OrderFile, POLL, Supervisor, of_family, remove, remove_links, remove_rules, replace, update};
use crate::manifests::Mode;
use crate::model::{CONF_DIR, flag};

const PLUGIN: &str = "/opt/cni/bin/flannel";
const LEASES: [&str; 3] = ["/run/flannel/subnet.env", "/var/lib/cni/flannel", "/var/lib/cni/networks/cbr0"];

/// net-conf.json: the stored `settings`, with the ranges.
fn net_conf(settings: &str, ranges: &[IpNet]) -> anyhow::Result<Value> {
    let mut config = Value::Object(serde_json::from_str(settings).context("NET_CONF is no JSON object")?);
    for (family, key) in [(Family::V4, "Network"), (Family::V6, "IPv6Network")] {
        let range = of_family(ranges, family).pop();
        config[format!("Enable{family}")] = range.is_some().into();
        if let Some(range) = range {
            config[key] = json!(range);
        }
    }
    Ok(config)
}

/// Becomes the policy controller, once its packet queue is free. An adopted install's holds that until it is deleted,
/// and one that starts beside it runs on without enforcing anything.
async fn enforce_policy(args: &[String]) -> anyhow::Result<()> {
    let ((program, rest), queue) =
        (args.split_first().context("no command")?, flag(args, "nfqueue-id").unwrap_or("100"));
    let queues = || std::fs::read_to_string("/proc/net/netfilter/nfnetlink_queue").unwrap_or_default();
    tracing::info!("the policy controller starts once no other has the packet queue {queue}");
    while queues().lines().any(|line| line.split_whitespace().next() == Some(queue)) {
        tokio::time::sleep(POLL / 4).await;
    }
    Err(std::process::Command::new(program).args(rest).exec()).context("cannot start the policy controller")
}

#[async_trait(?Send)]
impl Supervisor for FlannelAddon {
    async fn run(&self, mode: Mode, terms: &str, file: &OrderFile, args: &[String]) -> anyhow::Result<()> {
        if mode == Mode::Follow {
            return enforce_policy(args).await;
        }
        let (variable, config) = (|name| std::env::var(name).context(name), Path::new(CONF_DIR).join(CONFIG));
        update("/pod/net-conf.json".as_ref(), &net_conf(&variable("NET_CONF")?, &cidr::split(terms))?.to_string())?;
        replace(PLUGIN.as_ref(), &std::fs::read("/pod/flannel")?, 0o755)?;
        if !config.exists() {
            update(&config, &(variable("CNI_CONF")? + "\n"))?;
        }
        let mut command = std::process::Command::new("/opt/bin/flanneld");
        let mut daemon = command.arg("--net-config-path=/pod/net-conf.json").args(args).spawn().context("flanneld")?;
        while file.last() == Some(Order::Run(terms.into())) {
            if let Some(status) = daemon.try_wait()? {
                bail!("flanneld has ended with {status}");
            }
            tokio::time::sleep(POLL).await;
        }
        kill_process(Pid::from_child(&daemon), Signal::TERM)?;
        Ok(daemon.wait().map(drop)?)
    }

    async fn clean(&self, ranges: &[IpNet]) -> anyhow::Result<()> {
        remove(&Path::new(CONF_DIR).join(CONFIG))?;
        [PLUGIN].iter().chain(&LEASES).try_for_each(|path| remove(path.as_ref()))?;
        remove_links(&["cni0", "flannel.1", "flannel-v6.1"]).await?;
        // host-gw's routes are on the node's own link, and outlive Flannel's devices.
        for range in ranges {
            let family = if range.addr().is_ipv4() { "-4" } else { "-6" };
            command::run("ip", &[family, "route", "flush", "root", &range.to_string()], "").await?;
        }
        for (family, table) in [("ip", "flannel-ipv4"), ("ip6", "flannel-ipv6")] {
            remove_rules(&format!("{family}tables-nft"), &["FLANNEL"], &[]).await?;
            remove_rules(&format!("{family}tables-legacy"), &["FLANNEL"], &[]).await?;
            // The table is there only with EnableNFTables.
            let _ = command::run("nft", &["delete", "table", family, table], "").await;
        }
        if std::env::var_os(HAS_POLICY).is_some() {
            let _ = command::run("nft", &["delete", "table", "inet", "kube-network-policies"], "").await;
        }
        Ok(())
    }
}
