//! Starts Weave's own launch scripts once the agent has named the range and the founders, and cleans up after it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use ipnet::IpNet;

use super::CONFIG;
use crate::addons::weave::WeaveAddon;
use crate::host::system::command;
use crate::host::{
    Disk, OrderFile, POLL, Supervisor, has_link, names_in, remove, remove_links, remove_rules, remove_sets, update,
};
use crate::manifests::{HOST_ROOT, Mode};
use crate::model::{BIN_DIR, CONF_DIR};

/// The rules that Weave adds to built-in chains. The last drops what an encrypted mesh would have sent in the clear.
const MARKS: [&str; 4] = ["-i weave ", "-o weave ", "Weave Net", "--pol none -m mark --mark 0x20000/0x20000 -j DROP"];

#[async_trait(?Send)]
impl Supervisor for WeaveAddon {
    /// Weave reads its orders only as it starts, so its script takes this process over.
    async fn run(&self, mode: Mode, terms: &str, _: &OrderFile, _: &[String]) -> anyhow::Result<()> {
        let (initialised, (range, init)) =
            (Path::new("/pod/initialised"), terms.split_once(' ').unwrap_or((terms, "")));
        // The policy controller deletes every weave-* ipset when it starts, the one that init.sh is testing with included.
        if mode == Mode::Follow {
            while !initialised.exists() {
                tokio::time::sleep(POLL).await;
            }
            return Err(Command::new("/usr/bin/launch.sh").exec()).context("cannot start the policy controller");
        }
        let ended = Command::new("/home/weave/init.sh").status().context("cannot run Weave's init.sh")?;
        ensure!(ended.success(), "Weave's init.sh has ended with {ended}: see its output above");
        update(initialised, "")?;
        // This creates Weave's ConfigMap, without which the launch script fails on a new cluster.
        let _ = Command::new("/home/weave/kube-utils").arg("-check-peer-new").status();
        let env = [("INIT_CONTAINER", "true"), ("IPALLOC_RANGE", range), ("IPALLOC_INIT", init)];
        Err(Command::new("/home/weave/launch.sh").envs(env).exec()).context("cannot start Weave")
    }

    async fn clean(&self, _: &[IpNet]) -> anyhow::Result<()> {
        let disk = Disk::new(HOST_ROOT, BIN_DIR, CONF_DIR);
        let plugins = names_in(&disk.path(BIN_DIR, "")).into_iter().filter(|name| name.starts_with("weave-"));
        let files = [disk.path(CONF_DIR, CONFIG), "/weavedb/weave-netdata.db".into()];
        files.into_iter().chain(plugins.map(|name| disk.path(BIN_DIR, &name))).try_for_each(|path| remove(&path))?;
        remove_links(&["weave", "vethwe-bridge"]).await?;
        if has_link("datapath") {
            command::run("weaveutil", &["delete-datapath", "datapath"], "").await?;
        }
        remove_rules("iptables-nft", &["WEAVE"], &MARKS).await?;
        remove_rules("iptables-legacy", &["WEAVE"], &MARKS).await?;
        remove_sets(&["weave-", "weaver-"]).await
    }
}
