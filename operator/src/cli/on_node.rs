//! The commands that podnet's own pods run.

use anyhow::Context;

use super::{LogFormat, start_logging};
use crate::api::Connection;
use crate::host::{has_started, install_supervisor, resizer, supervise};
use crate::manifests::{Mode, folder};
use crate::{addons, agent, probe, runtime};

#[derive(clap::Subcommand)]
pub enum NodeCommand {
    /// Run the node agent. The operator starts it
    Agent {
        #[command(flatten)]
        settings: agent::AgentSettings,
        /// The UID of the agent's pod
        #[arg(long, env = "PODNET_POD_UID")]
        pod_uid: String,

        /// Remove podnet from the host instead
        #[arg(long)]
        clean_up: bool,
        /// The format of the log
        #[arg(long, value_enum, default_value = "text")]
        log_format: LogFormat,
    },
    /// Run inside an addon's pod. With no addon, copy this program there
    #[command(hide = true)]
    Supervise { addon: Option<String>, mode: Option<Mode>, args: Vec<String> },
    /// Fail unless the addon in this container has started
    #[command(hide = true)]
    Started,
    /// Change the MTU inside this host's pods, as its agent orders
    #[command(hide = true)]
    Resize,
    /// Run inside a probe pod
    #[command(hide = true)]
    Probe {
        #[arg(value_parser = ["serve", "run", "wait"])]
        mode: String,
    },
}

async fn until_stopped(format: LogFormat, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    start_logging(format);
    tokio::select! {
        result = work => result,
        () = runtime::stop_signal() => Ok(()),
    }
}

pub async fn run(command: NodeCommand, connection: &Connection) -> anyhow::Result<()> {
    match command {
        NodeCommand::Agent { settings, clean_up: true, log_format, .. } => {
            until_stopped(log_format, agent::clean_up(settings)).await
        }
        NodeCommand::Agent { settings, pod_uid, log_format, .. } => {
            until_stopped(log_format, agent::run(connection.client().await?, settings, pod_uid)).await
        }
        NodeCommand::Supervise { addon: Some(name), mode: Some(mode), args } => {
            let addon = addons::all().find(|it| folder(it.kind) == name).and_then(|it| it.driver?.profile().supervisor);
            start_logging(LogFormat::Text);
            supervise(addon.context("podnet runs no such addon")?, mode, &args, runtime::stop_signal()).await
        }
        NodeCommand::Supervise { .. } => install_supervisor(),
        NodeCommand::Started => has_started(),
        NodeCommand::Resize => until_stopped(LogFormat::Text, resizer::run()).await,
        NodeCommand::Probe { mode } if mode == "run" => probe::run().await,
        NodeCommand::Probe { mode } if mode == "wait" => until_stopped(LogFormat::Text, std::future::pending()).await,
        NodeCommand::Probe { .. } => until_stopped(LogFormat::Text, probe::serve()).await,
    }
}
