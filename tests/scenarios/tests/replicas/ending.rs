//! The scale-in that each story disturbs, and the state in which it ends.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim};
use kube::ResourceExt;
use nebula_crds::{Component::Storaged, Ledger};
use nebula_operator::names::annotation::MEMBERSHIP;
use nebula_scenarios::{Cluster, Manifest, Stage};
use nebula_stand_in::{JobStatus, SpaceId};

/// Five hosts with two spaces, in a new namespace.
pub(crate) async fn five_hosts(
    stage: &Stage,
    namespace: &str,
    zones: &[&str],
) -> Result<(Cluster, [SpaceId; 2])> {
    stage.local.create_namespace(namespace).await?;
    let manifest = Manifest::with_hosts(5).zones(zones).in_namespace(namespace);
    let cluster = stage.ready(&manifest).await?;
    let people = cluster.create_space("people", 30, 3).await?;
    let orders = cluster.create_space("orders", 15, 3).await?;
    Ok((cluster, [people, orders]))
}

/// What must not depend on the operator's luck.
#[derive(Debug, PartialEq)]
pub(crate) struct Ending {
    replicas: Option<i32>,
    /// Each claim's mark.
    claims: BTreeMap<String, Option<String>>,
    zones: Option<BTreeMap<u32, String>>,
    /// For each space and host, the copies that it holds and the partitions that it leads.
    shares: BTreeMap<String, [(usize, usize); 3]>,
    /// A job that is queued, running or failed blocks later ones.
    open_jobs: usize,
    ledger: Ledger,
}

impl Ending {
    /// Waits until the cluster has settled on three hosts.
    pub(crate) async fn of(cluster: &Cluster) -> Result<Self> {
        cluster.settle_on(3).await?;
        let workload = cluster.api::<StatefulSet>().get("nebula-storaged").await?;
        let claims = cluster.list::<PersistentVolumeClaim>(Storaged).await?;
        let mark = |claim: &PersistentVolumeClaim| claim.annotations().get(MEMBERSHIP).cloned();
        let (shares, open_jobs) = cluster.model(|model| {
            let shares = model.spaces().map(|space| {
                let share = |ordinal| {
                    let host = cluster.host(ordinal);
                    let led = space.partitions.iter().filter(|p| p.leader.as_ref() == Some(&host));
                    (space.parts_on(&host).count(), led.count())
                };
                (space.name.clone(), [0, 1, 2].map(share))
            });
            let ended = [JobStatus::Finished, JobStatus::Stopped];
            (shares.collect(), model.jobs().filter(|job| !ended.contains(&job.status)).count())
        });
        Ok(Self {
            replicas: workload.spec.and_then(|spec| spec.replicas),
            claims: claims.iter().map(|claim| (claim.name_any(), mark(claim))).collect(),
            zones: cluster.zone_map(Storaged).await?,
            shares,
            open_jobs,
            ledger: Ledger { leaders_checked_for: None, ..cluster.status().await?.ledger },
        })
    }
}
