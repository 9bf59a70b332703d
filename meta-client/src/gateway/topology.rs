//! Assembles a topology from metad's many reads.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use super::{
    leader::Meta,
    replies::{self, HostTable},
    requests,
};
use crate::{
    failure::{JOB_NOT_IN_SPACE, SPACE_NOT_FOUND},
    proto::*,
    thrift::Reply,
};

/// The order is what makes "empty" true. A host that is unregistered at the first read enters no
/// later plan; an earlier plan shows among the jobs; and a move that ended shows in placement.
pub(super) async fn read(meta: &mut Meta<'_>) -> Result<Topology, Failure> {
    let mut table = HostTable::default();
    replies::zones(&meta.call(&requests::list_zones()).await?, &mut table)?;
    let (mut leaders, mut digests) = {
        let hosts = meta.call(&requests::list_storage_hosts()).await?;
        (replies::liveness(&hosts, &mut table)?, digests_of_hosts(meta, &hosts))
    };

    let mut spaces = Vec::new();
    // Each reply is dropped before the next call, which may have to wait for its memory.
    let names = replies::space_names(&meta.call(&requests::list_spaces()).await?)?;
    for name in names {
        let mut space = match space(meta, &name, &mut table, &mut digests).await {
            Ok(space) => space,
            // getPartsAlloc has no code of its own for a dropped space, so ask again.
            Err(failure)
                if failure.kind() == FailureKind::Refused && is_gone(meta, &name).await =>
            {
                continue;
            }
            Err(failure) => return Err(failure),
        };
        let led: HashMap<_, _> = leaders.remove(&name).into_iter().flatten().collect();
        for partition in &mut space.partitions {
            partition.leader = led.get(&partition.id).copied();
        }
        spaces.push(space);
    }
    spaces.sort_by_key(|space| space.id);

    let leader = meta.kept.as_ref();
    Ok(Topology {
        hosts: table.hosts,
        spaces,
        leader: leader.map(|leader| leader.host.clone()),
        version: leader.map(|leader| leader.version.clone()).unwrap_or_default(),
        digests: Some(digests),
    })
}

/// Repeats two of the reads above, and decodes neither.
pub(super) async fn digests(meta: &mut Meta<'_>, spaces: &[i32]) -> Result<Digests, Failure> {
    let mut digests = {
        let hosts = meta.call(&requests::list_storage_hosts()).await?;
        digests_of_hosts(meta, &hosts)
    };
    for &space in spaces {
        digests.jobs.insert(space, digest(meta.call(&requests::list_jobs(space)).await?.body()));
    }
    Ok(digests)
}

fn digests_of_hosts(meta: &Meta<'_>, hosts: &Reply) -> Digests {
    let leader = meta.kept.as_ref().map(|leader| &leader.host);
    Digests { hosts: digest((leader, hosts.body())), ..Digests::default() }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

async fn space(
    meta: &mut Meta<'_>,
    name: &str,
    table: &mut HostTable,
    digests: &mut Digests,
) -> Result<Space, Failure> {
    let mut space = replies::space(&meta.call(&requests::get_space(name)).await?)?;
    let mut newest = true;
    let jobs = {
        let listing = meta.call(&requests::list_jobs(space.id)).await?;
        digests.jobs.insert(space.id, digest(listing.body()));
        replies::jobs(&listing)?
    };
    for job in jobs {
        let moves_data = matches!(job.kind(), JobKind::AcrossZones | JobKind::WithinZones);
        if !moves_data || (!newest && job.state() == JobState::Finished) {
            space.jobs.push(job);
            continue;
        }
        newest = false;
        match meta.call(&requests::show_job(space.id, job.id)).await {
            Ok(reply) => space.jobs.push(replies::job_with_moves(&reply, table)?),
            // It ended a week ago, and another listing has just expired it.
            Err(failure) if failure.code == JOB_NOT_IN_SPACE => {}
            Err(failure) => return Err(failure),
        }
    }
    space.partitions =
        replies::placement(&meta.call(&requests::get_placement(space.id)).await?, table)?;
    Ok(space)
}

async fn is_gone(meta: &mut Meta<'_>, name: &str) -> bool {
    meta.call(&requests::get_space(name))
        .await
        .is_err_and(|failure| failure.code == SPACE_NOT_FOUND)
}
