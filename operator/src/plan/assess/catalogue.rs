//! What is known of the hosts and their data.

use std::collections::BTreeMap;

use nebula_crds::Component::{Metad, Storaged};

use super::{cluster::Cluster, jobs::Jobs};
use crate::facts::{Catalogue, Space, StorageHost};

/// What rules may rely on once metad is read and trusted. Without it, nothing is known.
pub(crate) struct Storage<'a> {
    pub(crate) catalogue: &'a Catalogue,
    pub(crate) jobs: Jobs<'a>,
    /// Whether the scale-in is refused, so that no leaving host may be touched.
    pub(crate) refused: bool,
    /// Whether data moves, or will by this plan.
    pub(crate) moving: bool,
}

/// Whether partitions are being copied between hosts.
pub(crate) enum DataMoves<'a> {
    Yes(Jobs<'a>),
    No,
    Unknown,
}

impl<'a> DataMoves<'a> {
    pub(crate) fn of(cluster: &Cluster<'a>) -> Self {
        if let Some(catalogue) = cluster.catalogue() {
            let jobs = Jobs::of(cluster, catalogue);
            return if jobs.data_is_moving() { Self::Yes(jobs) } else { Self::No };
        }
        // A move needs a running storaged, and a running metad to drive it. A job of ours that
        // metad's death cut short counts too: it has left copies half moved.
        let runs = |component| {
            cluster.objects(component).pods.values().any(|pod| pod.running_since().is_some())
        };
        let has_a_job =
            cluster.seen.status.ledger.spaces.iter().any(|space| space.attempt.is_some());
        if runs(Storaged) && (runs(Metad) || has_a_job) { Self::Unknown } else { Self::No }
    }
}

/// The copies of a space's partitions that are on leaving hosts.
pub(crate) fn copies_to_move(cluster: &Cluster<'_>, catalogue: &Catalogue, space: &Space) -> u32 {
    catalogue
        .ours()
        .filter(|(_, host)| cluster.is_leaving(host))
        .map(|(_, host)| space.copies_on(host))
        .sum()
}

/// A space's registered hosts, by zone.
pub(crate) fn by_zone<'a>(
    catalogue: &'a Catalogue,
    space: &'a Space,
) -> BTreeMap<&'a str, Vec<&'a StorageHost>> {
    let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for host in catalogue.hosts_of(space) {
        zones.entry(host.zone.as_deref().unwrap_or_default()).or_default().push(host);
    }
    zones
}
