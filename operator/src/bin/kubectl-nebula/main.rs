//! `kubectl nebula`: shows what a NebulaCluster is doing, and what a change would do to it.
//!
//! It needs only the Kubernetes API. What metad knows, it reads from the cluster's status.

mod backup;
mod complete;
mod confirm;
mod console;
mod kubernetes;
mod logs;
mod pause;
mod plan;
mod preview;
mod restart;
mod scale;
mod status;
mod text;
mod wait;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use kubernetes::{Access, Kubernetes};

const EXIT_CODES: &str = "\
Exit codes:
  0  Ready, or done
  1  An error, or a change that was not confirmed
  2  A faulty command line
  3  A person must act: the cluster is Degraded, the change is refused, or the backup is not good
  4  Not there yet: work is under way, a plan stops short, or --timeout has passed";

/// See what a NebulaGraph cluster is doing, and what a change would do to it.
#[derive(Parser)]
#[command(name = "kubectl-nebula", bin_name = "kubectl nebula", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: Access,
}

#[derive(Subcommand)]
enum Command {
    /// Show components, storage hosts, what is under way and what is stuck.
    Status(status::Arguments),
    /// Show the steps that the operator would take. Changes nothing.
    Plan(plan::Arguments),
    /// Change the number of storaged or graphd pods, after showing the plan.
    Scale(scale::Arguments),
    /// Restart a cluster, a component or a pod, keeping every majority.
    Restart(restart::RestartArguments),
    /// Rebuild a metad or storaged on empty volumes, from its peers.
    Replace(restart::ReplaceArguments),
    /// Keep the operator from changing a cluster.
    Pause(pause::PauseArguments),
    /// Let the operator go on.
    Resume(pause::ResumeArguments),
    /// Take a backup, list those in a store, or verify one.
    Backup(Box<backup::Arguments>),
    /// Open a console on a cluster, signed in from its Secret, or run one statement.
    Console(console::Arguments),
    /// Print the daemons' output, from several pods together.
    Logs(logs::Arguments),
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    NeedsAPerson = 3,
    NotThere = 4,
}

impl Exit {
    fn worst(exits: impl Iterator<Item = Self>) -> Self {
        let gravity = |exit: &Self| (*exit == Self::NeedsAPerson, *exit == Self::NotThere);
        exits.max_by_key(gravity).unwrap_or(Self::Done)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<Exit> {
    if complete::is_asked_for() {
        return complete::run().await.map(|()| Exit::Done);
    }
    let cli = Cli::parse();
    let kubernetes = &Kubernetes::connect(&cli.access).await?;
    match cli.command {
        Command::Status(arguments) => status::run(kubernetes, arguments).await,
        Command::Plan(arguments) => plan::run(kubernetes, arguments, cli.access.namespace).await,
        Command::Scale(arguments) => scale::run(kubernetes, arguments).await,
        Command::Restart(arguments) => restart::restart(kubernetes, arguments).await,
        Command::Replace(arguments) => restart::replace(kubernetes, arguments).await,
        Command::Pause(arguments) => pause::pause(kubernetes, arguments).await,
        Command::Backup(arguments) => backup::run(kubernetes, *arguments).await,
        Command::Console(arguments) => console::run(kubernetes, &cli.access, arguments).await,
        Command::Logs(arguments) => logs::run(kubernetes, arguments).await,
        Command::Resume(arguments) => pause::resume(kubernetes, arguments).await,
    }
}
