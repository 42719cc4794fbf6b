//! Runs in an addon's containers, and starts, restarts or removes the addon as the agent orders.
//!
//! So one DaemonSet serves both sides of a migration. The programs that it calls are those of the addon's image.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use ipnet::IpNet;

use super::system::command;
use super::{Order, OrderFile, has_link, remove, replace, update};
use crate::manifests::{Mode, ORDERS_DIR, SUPERVISOR_COPY, SUPERVISOR_SOURCE};

/// How often the orders are read.
pub const POLL: Duration = Duration::from_millis(200);
/// The file by which a container tells its startup probe that it has started. Each start of it has new files.
const STARTED: &str = "/started";
pub(super) const BUILT_IN_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/// An addon's side of its own pod.
#[async_trait(?Send)]
pub trait Supervisor {
    /// Runs the addon on the `terms` of an order. It returns only once `file` has another, or fails.
    async fn run(&self, mode: Mode, terms: &str, file: &OrderFile, args: &[String]) -> anyhow::Result<()>;

    /// Returns once the addon may stop, after its container has been told to. [`Self::run`] goes on meanwhile.
    async fn hand_over(&self, _: &OrderFile) -> anyhow::Result<()> {
        Ok(())
    }

    /// Takes its network in `ranges` off the host.
    async fn clean(&self, ranges: &[IpNet]) -> anyhow::Result<()>;
}

/// Copies this program and its libraries to where the addon's containers start it.
pub fn install_supervisor() -> anyhow::Result<()> {
    for file in
        std::fs::read_dir(SUPERVISOR_SOURCE).context("the image has no supervisor: build it with `make image`")?
    {
        let file = file?;
        replace(&Path::new(SUPERVISOR_COPY).join(file.file_name()), &std::fs::read(file.path())?, 0o755)?;
    }
    Ok(())
}

/// Lets the container's startup probe pass.
pub fn mark_started() -> anyhow::Result<()> {
    update(Path::new(STARTED), "")
}

/// That probe. It also passes where the addon is not asked to run.
pub fn has_started() -> anyhow::Result<()> {
    let is_asked = matches!(OrderFile(ORDERS_DIR.into()).last(), Some(Order::Run(_)));
    ensure!(!is_asked || Path::new(STARTED).exists(), "the addon has not taken over yet");
    Ok(())
}

/// Follows the orders until the container is told to `stop`, or only cleans the host.
pub async fn supervise(
    addon: &dyn Supervisor,
    mode: Mode,
    args: &[String],
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let file = &OrderFile(ORDERS_DIR.into());
    let hand_over = async {
        stop.await;
        addon.hand_over(file).await
    };
    tokio::select! {
        result = follow_orders(addon, mode, file, args) => result,
        result = hand_over => result,
    }
}

async fn follow_orders(addon: &dyn Supervisor, mode: Mode, file: &OrderFile, args: &[String]) -> anyhow::Result<()> {
    loop {
        match (mode, file.last()) {
            (Mode::Clean, _) => return addon.clean(&file.present().unwrap_or_default()).await,
            (_, Some(Order::Run(terms))) => {
                remove(&file.answer())?;
                addon.run(mode, &terms, file, args).await?;
            }
            (Mode::Lead, Some(Order::Clean(_))) if let Some(ranges) = file.present() => {
                match addon.clean(&ranges).await {
                    Ok(()) => update(&file.answer(), "")?,
                    Err(error) => tracing::warn!("cannot clean the host yet: {error:#}"),
                }
            }
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Deletes those of these links that exist.
pub async fn remove_links(links: &[&str]) -> anyhow::Result<()> {
    for link in links.iter().filter(|link| has_link(link)) {
        command::run("ip", &["link", "del", link], "").await?;
    }
    Ok(())
}

/// Destroys the ipsets whose names have one of these prefixes.
pub async fn remove_sets(prefixes: &[&str]) -> anyhow::Result<()> {
    let sets = command::run("ipset", &["list", "-name"], "").await.unwrap_or_default();
    // Sets hold other sets, so all are emptied before any is destroyed.
    for verb in ["flush", "destroy"] {
        for set in sets.lines().filter(|set| prefixes.iter().any(|prefix| set.starts_with(prefix))) {
            command::run("ipset", &[verb, set], "").await?;
        }
    }
    Ok(())
}

/// Makes the [`removals`] with one iptables backend, if the image and the kernel have it.
pub async fn remove_rules(iptables: &str, prefixes: &[&str], marks: &[&str]) -> anyhow::Result<()> {
    let saved = command::run(&format!("{iptables}-save"), &[], "").await.unwrap_or_default();
    for table in removals(&saved, prefixes, marks) {
        command::run(&format!("{iptables}-restore"), &["--noflush", "--wait", "10"], &table).await?;
    }
    Ok(())
}

/// For each `saved` table with chains whose names have one of `prefixes`: the input that deletes those, every rule that
/// leads to one, and the rules of built-in chains that hold one of `marks`. All others stay, so kube-proxy loses none.
pub fn removals(saved: &str, prefixes: &[&str], marks: &[&str]) -> Vec<String> {
    saved.split("\nCOMMIT").filter_map(|table| table_removal(table, prefixes, marks)).collect()
}

fn table_removal(table: &str, prefixes: &[&str], marks: &[&str]) -> Option<String> {
    let name = table.lines().find(|line| line.starts_with('*'))?;
    let (mut rules, mut flush, mut delete) = (String::new(), String::new(), String::new());
    for line in table.lines() {
        if let Some(declaration) = line.strip_prefix(':')
            && let Some(chain) = declaration.split(' ').next()
            && has_prefix(chain, prefixes)
        {
            flush += &format!("-F {chain}\n");
            delete += &format!("-X {chain}\n");
        }
        rules.extend(rule_removal(line, prefixes, marks));
    }
    if flush.is_empty() {
        return None;
    }
    Some(format!("{name}\n{rules}{flush}{delete}COMMIT\n"))
}

fn rule_removal(line: &str, prefixes: &[&str], marks: &[&str]) -> Option<String> {
    let (chain, rule) = line.strip_prefix("-A ")?.split_once(' ')?;
    if has_prefix(chain, prefixes) {
        return None;
    }
    let mut targets = line.split(" -j ").skip(1).chain(line.split(" -g ").skip(1));
    let leads = targets.any(|target| has_prefix(target, prefixes));
    let is_marked = BUILT_IN_CHAINS.contains(&chain) && marks.iter().any(|mark| rule.contains(mark));
    (leads || is_marked).then(|| format!("-D {chain} {rule}\n"))
}

fn has_prefix(chain: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| chain.starts_with(prefix))
}
