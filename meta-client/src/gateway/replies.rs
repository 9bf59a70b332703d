//! Reads the daemons' replies into the service's messages.

use std::collections::HashMap;

use super::requests::{JOB_ACROSS_ZONES, JOB_LEADERS, JOB_WITHIN_ZONES, VID_INTEGER};
use crate::{
    failure::{JOB_SUBMITTED, SPACE_NOT_FOUND, code_name},
    proto::*,
    thrift::{
        Reply, Value,
        compact::{self, Scalar},
    },
};

type Result<T> = std::result::Result<T, Failure>;

/// Gives each storage host the index that the rest of a topology refers to it by.
#[derive(Default)]
pub(super) struct HostTable {
    pub(super) hosts: Vec<StorageHost>,
    indexes: HashMap<Host, u32>,
}

impl HostTable {
    fn index(&mut self, host: Host) -> u32 {
        *self.indexes.entry(host).or_insert_with_key(|host| {
            self.hosts.push(StorageHost { host: Some(host.clone()), ..StorageHost::default() });
            (self.hosts.len() - 1) as u32
        })
    }

    fn entry(&mut self, host: Host) -> &mut StorageHost {
        let index = self.index(host);
        &mut self.hosts[index as usize]
    }
}

/// Each partition and the host that leads it, by space name.
pub(super) type Leaders = HashMap<String, Vec<(i32, u32)>>;

pub(super) fn check_code(reply: &Reply, method: &str) -> Result<()> {
    match reply.response()?.field(1)?.i32()? {
        0 => Ok(()),
        code => Err(Failure::refused(method, code)),
    }
}

pub(super) fn payload(reply: &Reply) -> Result<Value<'_>> {
    reply.response()?.field(3)
}

fn host(address: Value<'_>) -> Result<Host> {
    let port = u32::try_from(address.field(2)?.i32()?).map_err(Failure::bad_reply)?;
    Ok(Host { name: address.field(1)?.text()?.to_owned(), port })
}

fn host_from_text(text: &str) -> Option<Host> {
    let (name, port) = text.rsplit_once(':')?;
    Some(Host::new(name.trim_matches('"'), port.parse().ok()?))
}

/// The hosts of a listing, and their version.
pub(super) fn members(reply: &Reply) -> Result<(Vec<Host>, String)> {
    let (mut members, mut version) = (Vec::new(), "");
    for member in payload(reply)?.items()? {
        let member = member?;
        members.push(host(member.field(1)?)?);
        version = member.optional(8)?.map_or(Ok(version), Value::text)?;
    }
    Ok((members, version.to_owned()))
}

/// The zone that metad makes for a host that is registered without one.
pub(super) fn own_zone_of(host: &Host) -> String {
    format!("default_zone_{}_{}", host.name, host.port)
}

/// Zones are the authority on registration: a listing of hosts can omit a registered one.
pub(super) fn zones(reply: &Reply, table: &mut HostTable) -> Result<()> {
    for zone in payload(reply)?.items()? {
        let zone = zone?;
        let name = zone.field(1)?.text()?;
        for member in zone.field(2)?.items()? {
            let member = host(member?)?;
            // A zone without hosts lists one with no name.
            if !member.name.is_empty() {
                let own_zone = name == own_zone_of(&member);
                let entry = table.entry(member);
                (entry.zone, entry.own_zone) = (Some(name.to_owned()), own_zone);
            }
        }
    }
    Ok(())
}

pub(super) fn liveness(reply: &Reply, table: &mut HostTable) -> Result<Leaders> {
    let mut leaders = Leaders::new();
    for item in payload(reply)?.items()? {
        let item = item?;
        let index = table.index(host(item.field(1)?)?);
        table.hosts[index as usize].online = item.field(2)?.i32()? == 0;
        for led in item.field(3)?.entries()? {
            let (space, partitions) = led?;
            let space = leaders.entry(space.text()?.to_owned()).or_default();
            for partition in partitions.items()? {
                space.push((partition?.i32()?, index));
            }
        }
    }
    Ok(leaders)
}

pub(super) fn space_names(reply: &Reply) -> Result<Vec<String>> {
    payload(reply)?.items()?.map(|space| Ok(space?.field(2)?.text()?.to_owned())).collect()
}

/// A space without its partitions and jobs.
pub(super) fn space(reply: &Reply) -> Result<Space> {
    let item = payload(reply)?;
    let properties = item.field(2)?;
    let zones = properties.field(7)?.items()?.map(|zone| Ok(zone?.text()?.to_owned()));
    let vid = properties.field(6)?;
    let vid_length = if vid.field(1)?.i32()? == VID_INTEGER { 0 } else { vid.field(2)?.i16()? };
    Ok(Space {
        vid_length: u32::try_from(vid_length).ok(),
        id: item.field(1)?.i32()?,
        name: properties.field(1)?.text()?.to_owned(),
        replica_factor: u32::try_from(properties.field(3)?.i32()?).map_err(Failure::bad_reply)?,
        zones: zones.collect::<Result<_>>()?,
        ..Space::default()
    })
}

pub(super) fn placement(reply: &Reply, table: &mut HostTable) -> Result<Vec<Partition>> {
    let mut partitions = Vec::new();
    for entry in payload(reply)?.entries()? {
        let (id, copies) = entry?;
        let hosts = copies.items()?.map(|copy| Ok(table.index(host(copy?)?)));
        partitions.push(Partition {
            id: id.i32()?,
            hosts: hosts.collect::<Result<_>>()?,
            leader: None,
        });
    }
    partitions.sort_by_key(|partition| partition.id);
    Ok(partitions)
}

/// The jobs of a listing, without their moves.
pub(super) fn jobs(reply: &Reply) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for description in payload(reply)?.field(2)?.items()? {
        let description = description?;
        let parameters = parameters(description)?;
        jobs.push(job(description, &parameters)?);
    }
    jobs.sort_by_key(|job| std::cmp::Reverse(job.id));
    Ok(jobs)
}

/// One data job. Its parameters are those submitted, then its moves, then the number submitted.
pub(super) fn job_with_moves(reply: &Reply, table: &mut HostTable) -> Result<Job> {
    let malformed = || Failure::bad_reply("a data job's parameters are malformed");
    let description = payload(reply)?.field(2)?.items()?.next().ok_or_else(malformed)??;
    let parameters = parameters(description)?;
    let (count, parameters) = parameters.split_last().ok_or_else(malformed)?;
    let count = str::from_utf8(count).ok().and_then(|count| count.parse().ok());
    let (submitted, moves) =
        count.and_then(|count| parameters.split_at_checked(count)).ok_or_else(malformed)?;
    let moves = moves.iter().map(|encoded| one_move(encoded, table)).collect::<Result<_>>()?;
    Ok(Job { moves, ..job(description, submitted)? })
}

fn parameters(description: Value<'_>) -> Result<Vec<&[u8]>> {
    description.field(4)?.items()?.map(|parameter| parameter?.bytes()).collect()
}

fn job(description: Value<'_>, submitted: &[&[u8]]) -> Result<Job> {
    let kind = match description.field(3)?.i32()? {
        JOB_ACROSS_ZONES => JobKind::AcrossZones,
        JOB_WITHIN_ZONES => JobKind::WithinZones,
        JOB_LEADERS => JobKind::Leaders,
        _ => JobKind::Other,
    };
    let state = match description.field(5)?.i32()? {
        1 => JobState::Queued,
        2 => JobState::Running,
        3 => JobState::Finished,
        4 => JobState::Failed,
        5 => JobState::Stopped,
        _ => JobState::Unknown,
    };
    let code = description.field(8)?.i32()?;
    Ok(Job {
        id: description.field(2)?.i32()?,
        kind: kind.into(),
        state: state.into(),
        removes: submitted
            .iter()
            .filter_map(|text| host_from_text(str::from_utf8(text).ok()?))
            .collect(),
        moves: Vec::new(),
        started_at: description.field(6)?.i64()?,
        error: (code != 0 && code != JOB_SUBMITTED).then(|| code_name(code)),
    })
}

fn one_move(encoded: &[u8], table: &mut HostTable) -> Result<Move> {
    let malformed = || Failure::bad_reply("a move is malformed");
    let text = |id| match compact::field(encoded, id)? {
        Some(Scalar::Bytes(bytes)) => str::from_utf8(bytes).map_err(Failure::bad_reply),
        _ => Err(malformed()),
    };
    let partition = text(1)?.rsplit_once(':').and_then(|(_, partition)| partition.parse().ok());
    let (source, target) = text(2)?.split_once("->").ok_or_else(malformed)?;
    let state = match compact::field(encoded, 3)? {
        Some(Scalar::Integer(0)) => MoveState::Done,
        Some(Scalar::Integer(1)) => MoveState::Failed,
        Some(Scalar::Integer(3)) => MoveState::Skipped,
        // A state that we do not know must not read as ended.
        Some(Scalar::Integer(_)) => MoveState::Pending,
        _ => return Err(malformed()),
    };
    Ok(Move {
        partition: partition.ok_or_else(malformed)?,
        source: table.index(host_from_text(source).ok_or_else(malformed)?),
        target: table.index(host_from_text(target).ok_or_else(malformed)?),
        state: state.into(),
    })
}

pub(super) fn job_id(reply: &Reply) -> Result<i32> {
    payload(reply)?.field(1)?.i32()
}

pub(super) fn recovered(reply: &Reply) -> Result<bool> {
    Ok(payload(reply)?.field(4)?.i32()? > 0)
}

pub(super) fn replica_state(reply: &Reply) -> Result<ReplicaState> {
    const LEARNER: i32 = 4;
    const RUNNING: i32 = 1;
    let state = reply.response()?;
    if state.field(1)?.i32()? != 0 {
        return Ok(ReplicaState::default());
    }
    Ok(ReplicaState {
        voting: state.field(8)?.i32()? == RUNNING && state.field(2)?.i32()? != LEARNER,
        leader: state.field(4)?.bool()?,
        term: state.field(3)?.i64()?,
        committed: state.field(5)?.i64()?,
    })
}

pub(super) fn led_partitions(reply: &Reply) -> Result<Partitions> {
    check_code(reply, "getLeaderParts")?;
    let mut partitions = Vec::new();
    for entry in reply.response()?.field(2)?.entries()? {
        let (space, led) = entry?;
        for partition in led.items()? {
            partitions.push(PartitionRef { space: space.i32()?, partition: partition?.i32()? });
        }
    }
    Ok(Partitions { partitions })
}

pub(super) fn check_transfer(reply: &Reply) -> Result<()> {
    match reply.response()?.field(1)?.field(1)?.items()?.next() {
        None => Ok(()),
        Some(failed) => Err(Failure::refused("transLeader", failed?.field(1)?.i32()?)),
    }
}

/// A storaged that lacks the space reports success, with no checkpoint in its list.
pub(super) fn check_checkpoint(reply: &Reply) -> Result<()> {
    check_code(reply, "createCheckpoint")?;
    match reply.response()?.field(2)?.items()?.next() {
        Some(_) => Ok(()),
        None => Err(Failure::refused("createCheckpoint", SPACE_NOT_FOUND)),
    }
}

pub(super) fn space_ids(reply: &Reply) -> Result<Vec<i32>> {
    payload(reply)?.items()?.map(|space| space?.field(1)?.field(1)?.i32()).collect()
}

pub(super) fn has_listeners(reply: &Reply) -> Result<bool> {
    Ok(payload(reply)?.items()?.next().is_some())
}

pub(super) fn has_text_service(reply: &Reply) -> Result<bool> {
    Ok(payload(reply)?.entries()?.next().is_some())
}

pub(super) fn text_indexes(reply: &Reply) -> Result<Vec<String>> {
    payload(reply)?.entries()?.map(|index| Ok(index?.0.text()?.to_owned())).collect()
}
