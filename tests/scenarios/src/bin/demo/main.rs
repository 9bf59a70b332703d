//! Plays the story that the operator exists for: 30 storage pods wanted, 26 fit, then 24.

mod table;

use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;
use nebula_scenarios::{Cluster, Manifest, Stage, ZONES};
use table::Counts;

const INTRODUCTION: &str = "\
Real:      etcd, the Kubernetes API server, controllers and scheduler, and the operator program.
Simulated: the nodes (kubelet and volumes) and NebulaGraph, by a stand-in that speaks its protocols.
";

/// Runs the operator on a local Kubernetes control plane, and scales a cluster past pending pods.
#[derive(Parser)]
struct Options {
    /// Stay up afterwards, and print a KUBECONFIG to play with.
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    // Dropping the story ends every process that it started.
    let outcome = tokio::select! {
        outcome = play(&options) => outcome,
        _ = tokio::signal::ctrl_c() => return ExitCode::from(130),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("\nThe demo failed: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn play(options: &Options) -> Result<()> {
    println!(
        "{INTRODUCTION}\nBuilding the operator, and starting Kubernetes (the first run installs it)"
    );
    let programs = build_programs()?;
    let mut stage = Stage::without_operator().await?;
    stage.program = programs.join("nebula-operator");
    stage.add_room(26).await?;
    stage.start_operator(&[])?;

    println!("\n1. Create a cluster: 3 storaged over 3 zones, on nodes with room for 26");
    let cluster = stage
        .create(&Manifest::with_hosts(3).zones(&ZONES).auto_balance().without_notices())
        .await?;
    narrate(&cluster, cluster.settle_on(3)).await?;
    cluster.create_space("people", 24, 3).await?;
    cluster.create_space("orders", 10, 3).await?;

    println!("\n2. Add two spaces with data, and ask for 30 storaged");
    cluster
        .edit(serde_json::json!({ "storaged": { "replicas": 30, "pendingGracePeriod": "10s" } }))
        .await?;
    narrate(&cluster, stuck_at_26(&cluster)).await?;
    let before = Counts::of(&cluster).await?;

    println!("\n3. Settle for 24");
    cluster.scale(24).await?;
    narrate(&cluster, cluster.settle_on(24)).await?;
    println!("\n{}", table::compare(&before, &Counts::of(&cluster).await?));
    ensure!(
        !stage.operator_log()?.contains(" ERROR "),
        "the operator logged an error:\n{}",
        stage.operator_log()?
    );
    println!("Checked: 24 pods, 24 ONLINE hosts, no claim left over, and every partition whole.");

    if options.keep {
        let kubectl = stage.local.binaries().kubectl().map(|path| path.to_owned());
        let tools = kubectl
            .iter()
            .filter_map(|path| path.parent())
            .map(|folder| format!(":{}", folder.display()));
        println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", stage.local.admin_kubeconfig().display());
        println!("  export PATH=\"$PATH:{}{}\"", programs.display(), tools.collect::<String>());
        println!("  kubectl nebula status");
        println!("  kubectl nebula scale nebula --storaged 30");
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// Returns the folder that holds the operator's programs.
fn build_programs() -> Result<PathBuf> {
    // Naming this package too keeps the dependencies' features as they are, so none is built again.
    let packages = ["--package=nebula-scenarios", "--package=nebula-operator"];
    let programs = ["--bin=nebula-operator", "--bin=kubectl-nebula"];
    let target = nebula_scenarios::cargo_build(packages.into_iter().chain(programs))?;
    Ok(target.join("debug"))
}

/// Waits until the pods that fit run, and hold their share of the data.
async fn stuck_at_26(cluster: &Cluster) -> Result<()> {
    cluster.wait_pods(26, 30).await?;
    cluster.wait_reason("NoRoom", &["Insufficient cpu"]).await?;
    nebula_local_cluster::wait_for("data on all 26 hosts", nebula_scenarios::patience(), || async {
        let status = cluster.status().await?;
        ensure!(
            status.storaged.hosts.iter().filter(|host| host.partitions > 0).count() == 26
                && status.ledger.spaces.is_empty()
        );
        Ok(())
    })
    .await
}

/// Prints what status says, as it changes, until `step` is done.
async fn narrate(cluster: &Cluster, step: impl Future<Output = Result<()>>) -> Result<()> {
    let (began, mut told) = (Instant::now(), Vec::new());
    let tell = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(500));
        loop {
            ticks.tick().await;
            let Ok(status) = cluster.status().await else { continue };
            for finding in status
                .findings
                .iter()
                .filter(|finding| finding.severity != "Notice" && !told.contains(*finding))
            {
                println!(
                    "{:>6.1}s  {:<18} {}",
                    began.elapsed().as_secs_f32(),
                    finding.reason,
                    finding.message
                );
            }
            told = status.findings;
        }
    };
    tokio::select! {
        outcome = step => outcome,
        never = tell => never,
    }
}
