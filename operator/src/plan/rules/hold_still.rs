//! HoldStill: a backup begins only on a whole and idle cluster, and while it reads the volumes no
//! data moves, and no metad or storaged is taken away.
//!
//! A backup asks, and begins once its name is in the cluster's ledger. Passes over a cluster go one
//! at a time, so every plan that comes after that write knows of it.

use nebula_crds::Component::{Metad, Storaged};

use super::disruptions::Disruptions;
use crate::{
    facts::{Need, Pod},
    plan::{
        assess::{Cluster, Storage},
        blocked::BackupWait,
    },
};

/// Fails with the backup's name while one reads the volumes.
pub(crate) fn no_backup_reads(cluster: &Cluster<'_>) -> Result<(), String> {
    cluster.held_by().cloned().map_or(Ok(()), Err)
}

/// `has_more_to_move` is true between the jobs of a drain or a balance.
pub(crate) fn backup_may_begin(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    storage: &Storage<'_>,
    has_more_to_move: bool,
) -> Result<(), BackupWait> {
    let catalogue = storage.catalogue;
    let is_leaving =
        catalogue.ours().any(|(_, host)| host.is_registered() && cluster.is_leaving(host));
    if storage.moving
        || has_more_to_move
        || disruptions.balances_leaders
        || (is_leaving && !storage.refused)
    {
        return Err(BackupWait::DataMoving);
    }
    // A restored metad would resume the job, against the hosts of the cluster that it came from.
    if let Some((jobs, job)) =
        storage.jobs.spaces.iter().find_map(|it| Some((it, it.live.first()?)))
    {
        return Err(BackupWait::Job { space: jobs.space.name.clone(), job: job.id });
    }
    if disruptions.affect_members() {
        return Err(BackupWait::Disruption);
    }
    // A copy that is being filled votes after a restore, and could outvote the one with the data.
    let raft = &cluster.read(Need::Raft).ok_or(BackupWait::CatalogueUnknown)?.raft;
    let behind = raft.hosts_behind(catalogue);
    let is_up = |component, ordinal| cluster.pod(component, ordinal).is_some_and(Pod::daemon_is_up);
    let unfit = catalogue.ours().filter(|(ordinal, host)| {
        host.copies > 0 && (behind.contains(&host.index) || !is_up(Storaged, *ordinal))
    });
    let mut unfit = cluster.pod_names(Storaged, unfit.map(|(ordinal, _)| ordinal));
    if !is_up(Metad, catalogue.leader) {
        unfit.0.push(cluster.desired.names.pod(Metad, catalogue.leader));
    }
    if !unfit.0.is_empty() {
        return Err(BackupWait::HostsBehind(unfit));
    }
    cluster.read(Need::Live).map(drop).ok_or(BackupWait::CatalogueUnknown)
}
