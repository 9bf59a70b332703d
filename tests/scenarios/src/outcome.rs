//! Judges how a story ended, from Kubernetes and the stand-in's ground truth rather than from status.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use nebula_crds::{Component::Storaged, NebulaCluster};
use nebula_stand_in::{JobKind, SpaceId, Write};

use crate::{Cluster, is_up};

/// A write that reached metad, less its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaWrite {
    /// A host was registered.
    Add,
    /// A host was dropped.
    Drop,
    /// A data job was submitted in that space.
    MoveData(SpaceId),
    /// A leader job was submitted in that space.
    MoveLeaders(SpaceId),
    /// A job was stopped.
    Stop,
    /// A job was recovered.
    Recover,
    /// A space was created, altered or dropped.
    Space,
    /// A restore has adapted the catalogue.
    Restore,
    /// A user, a role or a session was changed.
    Account,
}

impl Cluster {
    /// Every write that has reached metad, in order.
    pub fn meta_writes(&self) -> Vec<MetaWrite> {
        let kind = |write: &Write| match write {
            Write::AddHosts(_) | Write::AddHostsIntoZone { .. } => MetaWrite::Add,
            Write::DropHosts(_) => MetaWrite::Drop,
            Write::AddJob { space, kind: JobKind::LeaderBalance, .. } => {
                MetaWrite::MoveLeaders(*space)
            }
            Write::AddJob { space, .. } => MetaWrite::MoveData(*space),
            Write::ReplaceHost(..) | Write::RenameZone(..) | Write::DetachTextSearch => {
                MetaWrite::Restore
            }
            Write::Accounts => MetaWrite::Account,
            Write::StopJob(..) => MetaWrite::Stop,
            Write::RecoverJobs(..) => MetaWrite::Recover,
            Write::CreateSpace(_) | Write::DropSpace(_) | Write::AlterSpace { .. } => {
                MetaWrite::Space
            }
        };
        self.model(|model| model.calls().iter().map(|call| kind(&call.write)).collect())
    }

    /// The partition copies that metad places on a storaged.
    pub fn copies_on(&self, ordinal: u32) -> usize {
        let host = self.host(ordinal);
        self.model(|model| model.spaces().map(|space| space.parts_on(&host).count()).sum())
    }

    /// Waits for `Ready`, then checks that the pods, the claims and the zone map are those of that
    /// many storaged. Returns the zone map.
    pub(crate) async fn settle_in_kubernetes(
        &self,
        replicas: u32,
    ) -> Result<Option<BTreeMap<u32, String>>> {
        self.wait_ready().await?;
        let wanted: Vec<_> = (0..replicas).collect();
        let pods = self.pods(Storaged).await?;
        ensure!(
            pods.keys().eq(&wanted) && pods.values().all(is_up),
            "the pods are {:?}",
            pods.keys()
        );
        let claims = self.claims(Storaged).await?;
        ensure!(claims.keys().eq(&wanted), "the claims are of {:?}", claims.keys());

        let zoned = !self.api::<NebulaCluster>().get(&self.name).await?.spec.zones().is_empty();
        let map = self.zone_map(Storaged).await?;
        ensure!(
            map.as_ref().map_or(!zoned, |map| zoned && map.keys().eq(&wanted)),
            "the zone map is {map:?}"
        );
        Ok(map)
    }

    /// Waits for `Ready`, then checks at once that it told the truth about that many storaged.
    pub async fn settle_on(&self, replicas: u32) -> Result<()> {
        let map = self.settle_in_kubernetes(replicas).await?;
        let hosts: BTreeSet<_> = (0..replicas).map(|ordinal| self.host(ordinal)).collect();
        self.model(|model| {
            let registered: BTreeSet<_> = model.hosts().map(|host| host.addr.clone()).collect();
            ensure!(registered == hosts, "the registered hosts are {registered:?}");
            ensure!(model.hosts().all(|host| host.online), "a host is OFFLINE");
            for (ordinal, zone) in map.iter().flatten() {
                let agrees = model
                    .hosts()
                    .any(|host| *host.addr == self.host(*ordinal) && host.zone == zone);
                ensure!(agrees, "metad does not have host {ordinal} in zone {zone}");
            }
            for (space, partition) in
                model.spaces().flat_map(|space| space.partitions.iter().map(move |p| (space, p)))
            {
                let peers: BTreeSet<_> =
                    partition.peers.iter().filter(|peer| hosts.contains(*peer)).collect();
                let is_whole = peers.len() == space.replica_factor
                    && partition.good_copies().len() >= space.replica_factor;
                ensure!(is_whole, "in space {}: {partition:?}", space.name);
            }
            ensure!(model.incidents().is_empty(), "traps were sprung: {:?}", model.incidents());
            Ok(())
        })
    }
}
