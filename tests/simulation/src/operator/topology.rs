//! The gateway's reads, made on the model's typed calls in the gateway's order.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component;
use nebula_meta_client::{
    Host,
    proto::{self, JobState, MoveState, ReplicaState, StorageHost, Topology},
};
use nebula_stand_in::{
    Addr, ErrorCode, HostKind, Job, JobKind, JobStatus, Model, RaftRole, RaftStatus, Reply,
    TaskResult,
};

use crate::manifest::address;

#[derive(Default)]
struct HostTable(Vec<(Addr, StorageHost)>);

impl HostTable {
    fn index(&mut self, addr: &Addr) -> u32 {
        let known = self.0.iter().position(|(known, _)| known == addr);
        known.unwrap_or_else(|| {
            let entry = StorageHost { host: Some(host(addr)), ..StorageHost::default() };
            self.0.push((addr.clone(), entry));
            self.0.len() - 1
        }) as u32
    }

    fn entry(&mut self, addr: &Addr) -> &mut StorageHost {
        let index = self.index(addr);
        &mut self.0[index as usize].1
    }
}

fn host(addr: &Addr) -> Host {
    Host::new(&*addr.host, addr.port)
}

pub(super) fn read(nebula: &Model, metad: &Addr) -> Reply<Topology> {
    let mut table = HostTable::default();
    for (zone, members) in nebula.list_zones(metad)? {
        for member in members {
            let entry = table.entry(member);
            (entry.zone, entry.own_zone) = (Some(zone.clone()), zone.starts_with("default_zone_"));
        }
    }
    let rows = nebula.list_hosts(metad, HostKind::Alloc)?;
    let mut leaders = BTreeMap::new();
    for row in &rows {
        table.entry(&row.addr).online = row.online;
        let index = table.index(&row.addr);
        for (space, led) in &row.leader_parts {
            leaders.extend(led.iter().map(|partition| ((*partition, space), index)));
        }
    }
    let mut spaces = Vec::new();
    for space in nebula.list_spaces(metad)? {
        let mut newest = true;
        let jobs = nebula.show_jobs(metad, space.id)?.into_iter().map(|one| {
            let shown = one.kind.moves_data() && (newest || one.status != JobStatus::Finished);
            newest &= !shown;
            job(one, shown.then_some(&mut table))
        });
        let jobs = jobs.collect();
        let partitions = nebula.get_parts_alloc(metad, space.id)?.into_iter().map(|(id, peers)| {
            let hosts = peers.iter().map(|peer| table.index(peer)).collect();
            proto::Partition { id, hosts, leader: leaders.get(&(id, &space.name)).copied() }
        });
        spaces.push(proto::Space {
            id: space.id,
            name: space.name.clone(),
            replica_factor: space.replica_factor as u32,
            zones: space.zones.clone(),
            partitions: partitions.collect(),
            jobs,
            vid_length: Some(space.vid_length.map_or(0, i16::unsigned_abs).into()),
        });
    }
    let hosts = table.0.into_iter().map(|(_, host)| host).collect();
    Ok(Topology {
        hosts,
        spaces,
        leader: Some(host(metad)),
        version: "3.8.0".into(),
        digests: None,
    })
}

/// With a table, its moves are read too.
fn job(job: &Job, table: Option<&mut HostTable>) -> proto::Job {
    let kind = match job.kind {
        JobKind::ZoneBalance => proto::JobKind::AcrossZones,
        JobKind::DataBalance => proto::JobKind::WithinZones,
        JobKind::LeaderBalance => proto::JobKind::Leaders,
        JobKind::Other(_) => proto::JobKind::Other,
    };
    let state = match job.status {
        JobStatus::Queue => JobState::Queued,
        JobStatus::Running => JobState::Running,
        JobStatus::Finished => JobState::Finished,
        JobStatus::Failed => JobState::Failed,
        JobStatus::Stopped => JobState::Stopped,
    };
    let named = |parameter: &String| {
        let (name, port) = parameter.rsplit_once(':')?;
        Some(Host::new(name.trim_matches('"'), port.parse().ok()?))
    };
    let moves = table.map(|table| {
        let moves = job.tasks.iter().map(|task| proto::Move {
            partition: task.movement.part,
            source: table.index(&task.movement.source),
            target: table.index(&task.movement.target),
            state: match task.result {
                TaskResult::Succeeded => MoveState::Done,
                TaskResult::Failed => MoveState::Failed,
                TaskResult::InProgress => MoveState::Pending,
                TaskResult::Invalid => MoveState::Skipped,
            } as i32,
        });
        moves.collect()
    });
    let is_error = !matches!(job.code, ErrorCode::Succeeded | ErrorCode::JobSubmitted);
    proto::Job {
        id: job.id,
        kind: kind.into(),
        state: state.into(),
        removes: job.paras.iter().filter_map(named).collect(),
        moves: moves.unwrap_or_default(),
        started_at: job.started.map_or(0, |at| crate::manifest::timestamp(at).as_second()),
        error: is_error.then(|| format!("{:?}", job.code)),
    }
}

/// `getState` for each copy that metad has placed on a daemon.
pub(super) fn replica_states(
    nebula: &Model,
    component: Component,
    ordinal: u32,
) -> BTreeMap<(i32, i32), ReplicaState> {
    let host = address(component, ordinal);
    let placed = nebula.spaces().flat_map(|space| space.parts_on(host).map(|id| (space.id, id)));
    let state = |(space, partition)| {
        let state = nebula.get_state(host, space, partition).ok()?;
        let state = state.map(|state| ReplicaState {
            voting: state.status == RaftStatus::Running,
            leader: state.role == RaftRole::Leader,
            term: state.term,
            committed: state.committed_log_id,
        });
        Some(((space, partition), state.unwrap_or_default()))
    };
    placed.chain((component == Component::Metad).then_some((0, 0))).filter_map(state).collect()
}

pub(super) fn led_partitions(nebula: &Model, host: &Addr) -> Option<BTreeSet<(i32, i32)>> {
    let led = nebula.get_leader_parts(host).ok()?.into_iter();
    Some(led.flat_map(|(space, ids)| ids.into_iter().map(move |id| (space, id))).collect())
}
