//! The `podnet` command line.

mod bundle;
mod check;
mod config_file;
mod document;
#[cfg(target_os = "linux")]
mod on_node;
mod output;
mod plan;
mod report;
mod status;
mod uninstall;
mod view;
mod visit;
mod wait;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use output::{Exit, print};
use podnet_crds::{Network, to_yaml};

use crate::api::Connection;
use crate::model::Install;
use crate::{addons, runtime};

/// Runs a cluster's pod network, and moves it to a new range without dropping connections.
#[derive(Parser)]
#[command(name = "podnet", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show what a change of the network would do. Changes nothing, and works without podnet installed
    #[command(
        after_help = "Exit codes: 0 nothing blocks, 1 failure, 2 usage, 3 a Risk is not accepted, 4 an Error blocks."
    )]
    Plan(plan::Args),
    /// Show the network, its nodes and any migration
    Status(status::Args),
    /// Show the record of the running or the last migration
    Report(report::Args),
    /// Wait until the network, or some nodes, are ready
    #[command(after_help = "Exit codes: 0 ready, 1 failure, 2 usage, 3 timed out, 4 Stalled.")]
    Wait(wait::Args),
    /// Test the pod network with real traffic from temporary pods. Works with any addon
    #[command(after_help = "Exit codes: 0 all passed, 1 failure, 2 usage, 4 a check failed.")]
    Check(check::Args),
    /// Write one archive with podnet's objects, events and logs, and each node's links, routes and rules
    SupportBundle(bundle::Args),
    /// Print the addon's manifests for a config, without a cluster
    Render {
        /// A file with a NetworkConfig, or - for standard input
        #[arg(short, long, value_name = "FILE")]
        filename: PathBuf,
        #[command(flatten)]
        install: InstallArgs,
    },
    /// Print the CustomResourceDefinitions
    Crds,
    /// Remove podnet and its network from the cluster and every host
    Uninstall(uninstall::Args),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Run the operator, in a cluster or from a kubeconfig
    Operator {
        #[command(flatten)]
        install: InstallArgs,
        /// The name to hold the Lease under; unique among live operators [default: the process id and a random number]
        #[arg(long, env = "PODNET_IDENTITY")]
        identity: Option<String>,
        /// Serve /metrics, /healthz and /readyz on this TCP port [default: none]
        #[arg(long, value_name = "PORT")]
        metrics_port: Option<u16>,
        /// The address to serve them on
        #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
        metrics_address: std::net::IpAddr,
    },
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    OnNode(on_node::NodeCommand),
}

/// What the chart passes on to the agent.
#[derive(clap::Args)]
struct InstallArgs {
    /// The agent's image, where the config names none [default: the one in use, or podnet:dev]
    #[arg(long, env = "PODNET_IMAGE")]
    image: Option<String>,
    /// The agent's image pull policy
    #[arg(long, value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: Option<String>,
    /// A Secret for pulling the agent's image; repeatable
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,
    /// The API server's host for the agent, where the kubernetes Service does not work yet
    #[arg(long, value_name = "HOST")]
    api_server_host: Option<String>,
    /// The API server's port for the agent
    #[arg(long, value_name = "PORT")]
    api_server_port: Option<u16>,
    /// The format of the operator's and the agent's logs
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl From<InstallArgs> for Install {
    fn from(args: InstallArgs) -> Self {
        Self {
            image: args.image.unwrap_or_default(),
            pull_policy: args.image_pull_policy.unwrap_or_default(),
            pull_secrets: args.image_pull_secret,
            api_host: args.api_server_host.unwrap_or_default(),
            api_port: args.api_server_port.map(|port| port.to_string()).unwrap_or_default(),
            json_logs: args.log_format == LogFormat::Json,
        }
    }
}

pub fn main() -> ExitCode {
    let as_plugin = std::env::args_os().next().is_some_and(|path| path.to_string_lossy().contains("kubectl-podnet"));
    let command = Cli::command().bin_name(if as_plugin { "kubectl podnet" } else { "podnet" });
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    // The operator notices a task that has ended, and lists again.
    if !matches!(cli.command, Command::Operator { .. }) {
        exit_on_panic();
    }
    // Each further thread would get a heap of its own, and keep what it frees from the others.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("podnet: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Has a panic on any task end the process. Without its watch, an agent would stay ready on a table that never changes.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
}

fn start_logging(format: LogFormat) {
    let filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| "podnet=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_current_span(false).init(),
    }
}

async fn run(Cli { command, connection }: Cli) -> anyhow::Result<Exit> {
    match command {
        Command::Plan(args) => return plan::run(args, &connection).await,
        Command::Wait(args) => return wait::run(args, connection.client().await?).await,
        Command::Check(args) => return check::run(args, connection.client().await?).await,
        Command::SupportBundle(args) => bundle::run(args, connection.client().await?).await?,
        Command::Status(args) => status::run(args, connection.client().await?).await?,
        Command::Report(args) => report::run(args, connection.client().await?).await?,
        Command::Uninstall(args) => uninstall::run(args, connection.client().await?).await?,
        Command::Render { filename, install } => {
            let spec = config_file::read(&filename)?;
            let Network { addon, cidrs, .. } = Network::from_spec(&spec)?;
            if addon.is_tracked() {
                eprintln!("podnet: there is nothing to render: podnet tracks {addon:?}, and does not install it");
                return Ok(Exit::Done);
            }
            let workloads = addons::workloads(&addons::template(&spec, &install.into()), &cidrs);
            print(&workloads.iter().flat_map(|it| it.manifests.iter()).map(to_yaml).collect::<Result<String, _>>()?)?;
        }
        Command::Crds => print(&podnet_crds::definitions().iter().map(to_yaml).collect::<Result<String, _>>()?)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "podnet", &mut script);
            print(&String::from_utf8(script)?)?;
        }
        Command::Operator { install, identity, metrics_port, metrics_address } => {
            start_logging(install.log_format);
            let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
            let identity = identity.unwrap_or_else(|| format!("process-{}-{random:x}", std::process::id()));
            let listen = metrics_port.map(|port| (metrics_address, port).into());
            runtime::run(connection.client().await?, install.into(), identity, listen).await;
        }
        #[cfg(target_os = "linux")]
        Command::OnNode(command) => on_node::run(command, &connection).await?,
    }
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    /// The test runs itself again, as the process that panics.
    #[tokio::test]
    async fn a_panic_in_a_task_ends_the_process() {
        if std::env::var_os("PODNET_TEST_PANICS").is_some() {
            super::exit_on_panic();
            let _ = tokio::spawn(async { panic!("in a watch") }).await;
            return;
        }
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_panic_in_a_task_ends_the_process").env("PODNET_TEST_PANICS", "1").output().unwrap();
        assert_eq!(output.status.code(), Some(101));
    }
}
