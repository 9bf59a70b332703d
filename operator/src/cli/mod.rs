//! The command line of `nebula-operator`.

mod gateway;
mod logs;
mod official;
mod render;
mod run;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};
pub use render::{read_clusters, to_yaml};

/// A Kubernetes operator for NebulaGraph. With no command, it runs.
#[derive(Parser)]
#[command(name = "nebula-operator", version, args_conflicts_with_subcommands = true)]
// As with Go's flags, the last one wins, so that a chart's extra arguments can override its own.
#[command(args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::RunArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator against the cluster that kubectl would use.
    Run(Box<run::RunArgs>),
    /// Print the CRDs.
    Crds,
    /// Check NebulaCluster manifests and print their objects, with no cluster.
    Render(render::RenderArgs),
    /// Serve the MetaAdmin gRPC service for one cluster on a socket.
    MetaGateway(Box<gateway::GatewayArgs>),
    /// The program in the Jobs of backups and restores.
    #[command(hide = true)]
    Job { task: Vec<String> },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or_else(|| Command::Run(Box::new(cli.run))) {
        Command::Run(arguments) => block_on(run::run(*arguments)),
        Command::MetaGateway(arguments) => block_on(gateway::run(*arguments)),
        Command::Crds => to_yaml(&all_definitions()).and_then(|yaml| print(&yaml)),
        Command::Job { task } => match crate::job::program::main(&task.concat()) {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        Command::Render(arguments) => render::run(arguments).and_then(|yaml| print(&yaml)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The CRD of NebulaCluster, then those of the backup kinds, and that of NebulaAutoscaler.
pub fn all_definitions() -> Vec<serde_json::Value> {
    let others =
        nebula_crds::backup_definitions().into_iter().chain([nebula_crds::autoscaler_definition()]);
    [nebula_crds::definition()].into_iter().chain(others).collect()
}

/// One thread is enough, because passes mostly wait. It also saves memory: the allocator keeps a
/// heap for each thread.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_all()
        .on_thread_park(crate::controller::let_events_gather)
        .build()?
        .block_on(work)
}

/// A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
