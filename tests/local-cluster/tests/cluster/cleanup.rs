//! Nothing outlives its owner.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::{LocalCluster, Signal, Supervised, wait_for};
use tempfile::TempDir;

use crate::workloads::PATIENCE;

/// Tells a copy of this test program to be the owner that gets killed.
const OWNER_VARIABLE: &str = "NEBULA_LOCAL_CLUSTER_OWNER";

#[tokio::test]
async fn a_killed_owner_leaves_no_process_and_no_file() -> Result<()> {
    if std::env::var_os(OWNER_VARIABLE).is_some() {
        return own_a_cluster_for_ever().await;
    }
    let logs = TempDir::new()?;
    let mut owner = Supervised::spawn(
        Command::new(std::env::current_exe()?)
            .args(["a_killed_owner_leaves_no_process_and_no_file", "--nocapture"])
            .env(OWNER_VARIABLE, "1"),
        logs.path().join("owner.log"),
    )?;
    let folder = wait_for("the owner's cluster", PATIENCE * 10, || async {
        let log = owner.log()?;
        let folder = log.split_once("<folder>").and_then(|(_, rest)| rest.split_once("</folder>"));
        Ok(folder.with_context(|| log.clone())?.0.to_owned())
    })
    .await?;
    // Four servers, the frozen program and the shell that will remove the folder.
    assert_eq!(processes_mentioning(&folder)?.len(), 6);

    owner.signal(Signal::Kill)?;

    wait_for("everything to go", PATIENCE, || async {
        let left = processes_mentioning(&folder)?;
        ensure!(left.is_empty(), "{left:?}");
        ensure!(!Path::new(&folder).exists(), "{folder} exists");
        Ok(())
    })
    .await
}

async fn own_a_cluster_for_ever() -> Result<()> {
    let cluster = LocalCluster::start().await?;
    let mut frozen = follow(&cluster.folder().join("frozen.log"))?;
    frozen.signal(Signal::Stop)?;
    println!("<folder>{}</folder>", cluster.folder().display());
    std::future::pending().await
}

#[tokio::test]
async fn a_program_can_be_signalled_and_ends_when_dropped() -> Result<()> {
    let logs = TempDir::new()?;
    let mut terminated = follow(&logs.path().join("terminated.log"))?;
    let dropped = follow(&logs.path().join("dropped.log"))?;
    let dropped_entry = format!("/proc/{}", dropped.pid());
    assert!(Path::new(&dropped_entry).exists());

    terminated.signal(Signal::Term)?;
    drop(dropped);

    assert_eq!(terminated.wait().await?.signal(), Some(15));
    assert!(terminated.signal(Signal::Cont).is_err());
    assert!(!Path::new(&dropped_entry).exists());
    Ok(())
}

/// A program that never ends, and has `log` on its command line.
fn follow(log: &Path) -> Result<Supervised> {
    Supervised::spawn(Command::new("tail").arg("-f").arg(log), log)
}

fn processes_mentioning(text: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir("/proc")?.flatten();
    let commands =
        entries.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    Ok(commands.filter(|command| command.contains(text)).collect())
}
