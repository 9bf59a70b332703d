//! The operator's image and chart on real nodes, with real NebulaGraph and real queries.
//!
//! docs/real-nodes.md says how to run this. The stories share one set of nodes and go one at a time,
//! so this has its own `main` in place of the test harness.

mod accounts;
#[expect(dead_code, reason = "`put_secret` is for the simulated nodes")]
#[path = "../compatibility/authority.rs"]
mod authority;
mod backups;
mod clients;
mod graph;
mod hardened;
mod install;
mod members;
mod node_loss;
mod operator_images;
mod pages;
mod production;
mod restarts;
mod runbook;
mod scaling;
mod site;
mod tasks;

use std::{process::ExitCode, time::Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::{FutureExt, future::LocalBoxFuture};
use nebula_local_cluster::real_nodes::{Images, Sandbox, Tools};
use nebula_scenarios::{Bucket, ZONES, cargo_build};

use crate::site::Site;

type Story = fn(&mut Site) -> LocalBoxFuture<'_, Result<()>>;

const STORIES: [(&str, Story); 15] = [
    ("readme", |site| install::the_readme_works_as_written(site).boxed_local()),
    ("upgrade", |site| install::an_upgrade_restarts_no_pod(site).boxed_local()),
    ("scaling-plain", |site| scaling::past_the_room_and_back(site, &[]).boxed_local()),
    ("scaling-zones", |site| scaling::past_the_room_and_back(site, &ZONES).boxed_local()),
    ("restarts", |site| restarts::a_roll_and_drains_fail_no_query(site).boxed_local()),
    ("hardened", |site| hardened::tls_logs_and_suspend_when_restricted(site).boxed_local()),
    ("accounts", |site| accounts::users_sign_in_as_declared(site).boxed_local()),
    ("backups", |site| backups::a_lost_namespace_is_restored_elsewhere(site).boxed_local()),
    ("tasks-pods", |site| tasks::those_on_pods_work_as_written(site).boxed_local()),
    ("tasks-data", |site| tasks::those_on_data_work_as_written(site).boxed_local()),
    ("production", |site| production::the_checklist_works_as_written(site).boxed_local()),
    ("runbook", |site| runbook::its_commands_work_as_written(site).boxed_local()),
    ("metads", |site| members::one_metad_becomes_five_and_one_again(site).boxed_local()),
    ("new-class", |site| members::a_whole_cluster_moves_to_another_class(site).boxed_local()),
    ("node-loss", |site| node_loss::one_node_returns_and_one_does_not(site).boxed_local()),
];

/// Plays stories on three real nodes.
#[derive(Parser)]
struct Arguments {
    /// Plays only the stories whose name contains one of these words.
    filters: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Arguments { filters } = Arguments::parse();
    let names = STORIES.map(|(name, _)| name);
    for filter in &filters {
        let is_known = names.iter().any(|name| name.contains(filter));
        ensure!(is_known, "no story has `{filter}` in its name; they are {}", names.join(", "));
    }
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));

    let (tools, images) = (Tools::find_or_install().await?, Images::open()?);
    let Some(sandbox) = Sandbox::current()? else {
        let _in_use = images.prepare()?;
        // That target brings the plugin with it.
        cargo_build(["--workspace", "--test=commands"])?;
        if ["backups", "tasks-data", "production"].into_iter().any(is_chosen) {
            Bucket::program()?;
        }
        if is_chosen("upgrade") {
            operator_images::build_released(&images)?;
        }
        operator_images::build_current(&images)?;
        return Ok(exit_code(Sandbox::run_this_program().await?.success()));
    };

    let start = Instant::now();
    let mut site = Site::start(sandbox, tools, images).await?;
    println!("three nodes are Ready after {} s", start.elapsed().as_secs());
    let (mut verdicts, mut passed) = (Vec::new(), true);
    for (name, story) in STORIES.into_iter().filter(|(name, _)| is_chosen(name)) {
        println!("\n== {name}");
        let start = Instant::now();
        site.begin(name).await?;
        let outcome = story(&mut site).await;
        if let Err(error) = &outcome {
            println!("{name} failed: {error:#}");
            site.describe().await;
        }
        site.clean_up().await?;
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        verdicts.push(format!("{name}: {verdict} in {} s", start.elapsed().as_secs()));
        passed &= outcome.is_ok();
    }
    println!("\n{}\nin all: {} s", verdicts.join("\n"), start.elapsed().as_secs());
    Ok(exit_code(passed))
}

fn exit_code(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
