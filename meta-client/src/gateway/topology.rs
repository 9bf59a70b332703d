//! Assembles a topology from metad's many reads.

use super::{
    leader::Meta,
    replies::{self, HostTable},
    requests,
};
use crate::{
    failure::{JOB_NOT_IN_SPACE, SPACE_NOT_FOUND},
    proto::*,
};

/// The order is what makes "empty" true. A host that is unregistered at the first read enters no
/// later plan; an earlier plan shows among the jobs; and a move that ended shows in placement.
pub(super) async fn read(meta: &mut Meta<'_>) -> Result<Topology, Failure> {
    let mut table = HostTable::default();
    replies::zones(&meta.call(&requests::list_zones()).await?, &mut table)?;
    let leaders =
        replies::liveness(&meta.call(&requests::list_storage_hosts()).await?, &mut table)?;

    let mut spaces = Vec::new();
    // Each reply is dropped before the next call, which may have to wait for its memory.
    let names = replies::space_names(&meta.call(&requests::list_spaces()).await?)?;
    for name in names {
        let mut space = match space(meta, &name, &mut table).await {
            Ok(space) => space,
            // getPartsAlloc has no code of its own for a dropped space, so ask again.
            Err(failure)
                if failure.kind() == FailureKind::Refused && is_gone(meta, &name).await =>
            {
                continue;
            }
            Err(failure) => return Err(failure),
        };
        for partition in &mut space.partitions {
            partition.leader = leaders.get(&name).and_then(|led| led.get(&partition.id)).copied();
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
    })
}

async fn space(meta: &mut Meta<'_>, name: &str, table: &mut HostTable) -> Result<Space, Failure> {
    let mut space = replies::space(&meta.call(&requests::get_space(name)).await?)?;
    let mut newest = true;
    let jobs = replies::jobs(&meta.call(&requests::list_jobs(space.id)).await?)?;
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
