//! OneMetad for a new member's volume: it gets a copy of the catalogue before the member starts.
//!
//! Raft alone would not do. A leader sends its data only once it has committed something, and the
//! only metad of a cluster can commit nothing without its new peer. So unless the leader still has
//! its whole log, each would wait for the other for ever.

use nebula_crds::Component::Metad;

use super::{
    action::{Action, ClaimRef},
    permit::Permit,
};
use crate::{
    facts::{Claim, Membership, Need, Pod, SeedJob, SeedJobs},
    names::data_template,
    plan::{
        assess::Cluster,
        blocked::{Blocked, Refusal},
    },
};

/// The data claim of the next member, unless it is being deleted.
fn new_claim<'a>(cluster: &Cluster<'a>) -> Option<(&'a String, &'a Claim)> {
    let data = data_template(Metad, 0);
    let mut claims = cluster.objects(Metad).claims_of(cluster.wanted(Metad));
    claims.find(|(template, claim)| **template == data && !claim.terminating)
}

fn has_copy(cluster: &Cluster<'_>) -> bool {
    new_claim(cluster).is_some_and(|(_, claim)| claim.membership == Some(Membership::Joined))
}

/// A claim that waits for a volume of a class that the spec no longer names is given up too.
pub(super) fn is_wanted(cluster: &Cluster<'_>) -> bool {
    let class = cluster.desired.components[Metad].claims.first().and_then(|it| it.class.as_ref());
    let has_old_class = new_claim(cluster).is_some_and(|(_, it)| {
        it.volume.is_none() && class.is_some() && it.class.as_ref() != class
    });
    cluster.desired.metads.seeding
        && cluster.desired.spec.replicas(Metad) > cluster.wanted(Metad)
        && !has_old_class
}

fn jobs<'a>(cluster: &Cluster<'a>) -> Result<&'a SeedJobs, Blocked> {
    let read = cluster.read(Need::SeedJobs).and_then(|extra| extra.seed_jobs.as_ref());
    let read = read.ok_or(Blocked::SeedJobsRemain)?.as_ref();
    read.map_err(|error| Refusal::CopyFailed(error.clone()).into())
}

/// Fails while a Job may still write to the new volume.
pub(super) fn jobs_are_gone(cluster: &Cluster<'_>) -> Result<(), Blocked> {
    if *jobs(cluster)? == SeedJobs::default() { Ok(()) } else { Err(Blocked::SeedJobsRemain) }
}

/// Fails until the new volume has the catalogue.
pub(super) fn is_complete(cluster: &Cluster<'_>) -> Result<(), Blocked> {
    if has_copy(cluster) {
        return jobs_are_gone(cluster);
    }
    let SeedJobs { sender, receiver } = jobs(cluster)?;
    let trouble = [receiver, sender].into_iter().flatten().find_map(|job| match job {
        SeedJob::Failed(why) => Some(why),
        SeedJob::Starting(Some(why)) if cluster.is_overdue("a seed Job does not start") => {
            Some(why)
        }
        _ => None,
    });
    let new = cluster.desired.names.pod(Metad, cluster.wanted(Metad));
    Err(trouble.map_or(Blocked::Seeding(new), |why| Refusal::CopyFailed(why.clone()).into()))
}

/// The next write toward a seeded volume, or toward no Job if none is wanted any more.
pub(crate) fn next_action(cluster: &Cluster<'_>) -> Option<Action> {
    let SeedJobs { sender, receiver } =
        cluster.desired.metads.seeding.then(|| jobs(cluster).ok())??;
    let mut all = [sender, receiver].into_iter().flatten();
    let is_going = |job: &SeedJob| *job == SeedJob::BeingDeleted;
    let has_jobs = !all.clone().all(is_going);
    let delete = || has_jobs.then(|| Action::DeleteSeedJobs { permit: Permit::grant(cluster) });
    let (ordinal, objects) = (cluster.wanted(Metad), cluster.objects(Metad));
    if !is_wanted(cluster) || has_copy(cluster) || all.clone().any(is_going) {
        return delete();
    }
    // A failure stays in status for a while, and then the copy is tried again.
    if all.any(|job| matches!(job, SeedJob::Failed(_))) && *receiver != Some(SeedJob::Done) {
        return (cluster.lasted("a seed Job failed") >= cluster.settle_time() * 2).then(delete)?;
    }
    let Some(claim) = new_claim(cluster).map(|claim| ClaimRef::to(Metad, ordinal, claim)) else {
        // Jobs that are left know an earlier claim, and say nothing of the next.
        let template = cluster.desired.components[Metad].claims.first()?.clone();
        let create = Action::CreateClaim { component: Metad, ordinal, template };
        return delete().or((!objects.loses_claims(ordinal)).then_some(create));
    };
    match (sender, receiver) {
        (_, Some(SeedJob::Done)) => {
            cluster.read(Need::Live)?;
            Some(Action::MarkClaim { claim, membership: Membership::Joined })
        }
        (None, Some(_)) => delete(),
        (None, None) => {
            cluster.read(Need::Live)?;
            cluster
                .pod(Metad, 0)
                .is_some_and(Pod::daemon_is_up)
                .then_some(Action::SendCatalogue { claim })
        }
        (Some(SeedJob::Running(from)), None) => {
            Some(Action::ReceiveCatalogue { claim, from: *from, permit: Permit::grant(cluster) })
        }
        (Some(_), _) => None,
    }
}
