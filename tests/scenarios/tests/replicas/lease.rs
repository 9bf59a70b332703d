//! The Lease, as client-go writes and reads it, and handing it over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::api::PostParams;
use nebula_local_cluster::{Signal, wait_for};
use nebula_scenarios::{Manifest, OPERATOR_NAMESPACE, Stage, patience};
use serde_json::{Value, json};

use crate::replica::{Replica, SHORT_LEASE, leases, wait_leader};

const OFFICIAL_HOLDER: &str = "nebula-controller-manager-7d9c_0b1e6f0a";
/// The holder's clock may be anywhere, so the times in a Lease prove nothing.
const LONG_AGO: &str = "2020-01-01T00:00:00.000000Z";

#[tokio::test]
async fn the_lease_is_shared_with_client_go_and_handed_over() -> Result<()> {
    let stage = Stage::without_operator().await?;
    let (released, expired, terminated) =
        tokio::join!(held_until_released(&stage), held_until_it_expires(&stage), sigterm(&stage));
    released.context("released").and(expired.context("expired")).and(terminated.context("SIGTERM"))
}

fn official_lease(name: &str, holder: &str, seconds: u32) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": name, "namespace": OPERATOR_NAMESPACE },
        "spec": {
            "holderIdentity": holder,
            "leaseDurationSeconds": seconds,
            "acquireTime": LONG_AGO,
            "renewTime": LONG_AGO,
            "leaseTransitions": 7,
        },
    })
}

/// With no flag about the election but its timing.
async fn held_until_released(stage: &Stage) -> Result<()> {
    const NAME: &str = "nebula-controller-manager";
    stage.apply(&official_lease(NAME, OFFICIAL_HOLDER, 3600)).await?;
    let cluster = stage.create(&Manifest::with_hosts(1)).await?;
    let replicas = [Replica::start(stage, &SHORT_LEASE).await?];

    // Longer than its own lease would last: the holder's duration counts.
    replicas[0].wait_lease_reads(32).await?;
    replicas[0].ensure_stands_by().await?;
    let tries = replicas[0].proxy.sent(|sent| sent.is_write());
    ensure!(tries.is_empty(), "it tried to take a lease that is held: {tries:#?}");

    stage.apply(&official_lease(NAME, "", 1)).await?;
    let (_, taken) = wait_leader(stage, NAME, &replicas).await?;
    wait_for("the new leader to act", patience(), || cluster.status()).await?;

    let long_ago = serde_json::from_value(json!(LONG_AGO))?;
    ensure!(taken.lease_duration_seconds == Some(14), "{taken:?}");
    ensure!(taken.lease_transitions == Some(8), "{taken:?}");
    ensure!(taken.acquire_time > long_ago && taken.renew_time >= taken.acquire_time, "{taken:?}");
    // client-go takes a record that stays the same for a dead holder's.
    let renewed = wait_for("a renewal", patience(), || async {
        let (_, now) = wait_leader(stage, NAME, &replicas).await?;
        ensure!(now.renew_time > taken.renew_time);
        Ok(now)
    })
    .await?;
    let term = |lease: &LeaseSpec| (lease.acquire_time.clone(), lease.lease_transitions);
    ensure!(term(&renewed) == term(&taken), "renewing {taken:?} made it {renewed:?}");
    Ok(())
}

async fn held_until_it_expires(stage: &Stage) -> Result<()> {
    const NAME: &str = "expiring";
    const SECONDS: u32 = 3;
    let mut renewed_at = Instant::now();
    stage.apply(&official_lease(NAME, OFFICIAL_HOLDER, SECONDS)).await?;
    let mut lease = leases(stage).get(NAME).await?;
    let shard = ["--watch-namespaces=kube-public", "--leader-elect-resource-name", NAME];
    let replicas = [Replica::start(stage, &[&shard[..], &SHORT_LEASE].concat()).await?];
    replicas[0].wait_lease_reads(1).await?;

    for second in 10..20 {
        let (mut next, now) = (json!(lease), Instant::now());
        next["spec"]["renewTime"] = json!(format!("2020-01-01T00:00:{second}.000000Z"));
        let next: Lease = serde_json::from_value(next)?;
        match leases(stage).replace(NAME, &PostParams::default(), &next).await {
            Ok(written) => (lease, renewed_at) = (written, now),
            // The lease was taken, rightly so if this test fell behind.
            Err(kube::Error::Api(status)) if status.is_conflict() => break,
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }

    wait_leader(stage, NAME, &replicas).await?;
    let waited = renewed_at.elapsed();
    ensure!(waited.as_secs() >= SECONDS.into(), "it was taken {waited:?} after a renewal");
    Ok(())
}

async fn sigterm(stage: &Stage) -> Result<()> {
    const NAME: &str = "handed-over";
    let arguments = [
        "--watch-namespaces=kube-public",
        "--leader-elect-resource-name=handed-over",
        "--leader-elect-resource-namespace",
        OPERATOR_NAMESPACE,
        "--leader-elect-lease-duration=1h",
        "--leader-elect-renew-deadline=30m",
        "--leader-elect-retry-period=1s",
    ];
    let mut replicas = Replica::start_three(stage, &arguments).await?;
    let mut leader = replicas.remove(wait_leader(stage, NAME, &replicas).await?.0);
    for standby in &replicas {
        standby.ensure_stands_by().await?;
    }

    leader.process.signal(Signal::Term)?;
    let status = leader.wait_exit().await?;
    ensure!(status.success(), "it ended with {status}:\n{}", leader.process.log()?);
    let reads: Vec<_> = replicas.iter().map(Replica::lease_reads).collect();

    // A standby reads once in each retry period, and a leader not at all.
    let (successor, _) = wait_leader(stage, NAME, &replicas).await?;
    let periods = replicas[successor].lease_reads() - reads[successor];
    ensure!(periods <= 1, "the handover took {periods} retry periods");
    replicas[1 - successor].ensure_stands_by().await
}
