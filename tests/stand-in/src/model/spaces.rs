//! The calls about spaces and their placement.

use std::collections::BTreeMap;

use super::{
    ErrorCode, Model, PartId, Partition, Replica, Reply, Space, SpaceId, SpaceSpec, Write,
    hosts::repeats,
};
use crate::Addr;

const DEFAULT_PARTITIONS: usize = 100;
const DEFAULT_PARTITION_BYTES: u64 = 1 << 20;
/// Not metad's limit but ours, so that no request can exhaust memory.
const MAX_PARTITIONS: usize = 100_000;

/// One row of `listParts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartItem {
    /// The partition.
    pub id: PartId,
    /// The leader last reported, if it is ONLINE.
    pub leader: Option<Addr>,
    /// The term last reported.
    pub term: Option<i64>,
    /// Its placement.
    pub peers: Vec<Addr>,
    /// The peers that are not ONLINE.
    pub losts: Vec<Addr>,
}

impl Model {
    /// `listSpaces`.
    pub fn list_spaces(&self, metad: &Addr) -> Reply<Vec<&Space>> {
        self.admit_read(metad).map(|()| self.spaces().collect())
    }

    /// `getSpace`.
    pub fn get_space(&self, metad: &Addr, name: &str) -> Reply<&Space> {
        self.admit_read(metad)?;
        Ok(self.space_named(name).ok_or(ErrorCode::SpaceNotFound)?)
    }

    /// `getPartsAlloc`.
    pub fn get_parts_alloc(
        &self,
        metad: &Addr,
        space: SpaceId,
    ) -> Reply<BTreeMap<PartId, Vec<Addr>>> {
        self.admit_read(metad)?;
        let space = self.space(space).ok_or(ErrorCode::KeyNotFound)?;
        Ok(space.partitions.iter().map(|part| (part.id, part.peers.clone())).collect())
    }

    /// `listParts`. No ids means all, and then an unknown space is no error.
    pub fn list_parts(&self, metad: &Addr, space: SpaceId, ids: &[PartId]) -> Reply<Vec<PartItem>> {
        self.admit_read(metad)?;
        let item = |part: &Partition| {
            let (leader, term) = part.reported_leader.clone().unzip();
            PartItem {
                id: part.id,
                leader: leader.filter(|leader| self.is_online(leader)),
                term,
                peers: part.peers.clone(),
                losts: part.peers.iter().filter(|peer| !self.is_online(peer)).cloned().collect(),
            }
        };
        if ids.is_empty() {
            return Ok(self.space(space).iter().flat_map(|s| &s.partitions).map(item).collect());
        }
        let find = |id: &PartId| self.catalogue.partition(space, *id).map(item);
        Ok(ids.iter().map(find).collect::<Option<_>>().ok_or(ErrorCode::KeyNotFound)?)
    }

    /// `createSpace`. The space counts as holding data from the start.
    pub fn create_space(&mut self, metad: &Addr, spec: SpaceSpec) -> Reply<SpaceId> {
        self.write(metad, Write::CreateSpace(spec.name.clone()), |model| {
            if model.space_named(&spec.name).is_some() {
                return Err(ErrorCode::Existed.into());
            } else if spec.partitions > MAX_PARTITIONS || spec.vid_length.is_some_and(|n| n <= 0) {
                return Err(ErrorCode::InvalidParm.into());
            }
            let id = model.catalogue.next_id();
            let mut space = Space {
                id,
                name: spec.name,
                replica_factor: spec.replica_factor.max(1),
                zones: spec.zones,
                vid_length: spec.vid_length,
                partitions: Vec::new(),
                partition_bytes: DEFAULT_PARTITION_BYTES,
                hides_size: false,
            };
            if space.zones.is_empty() {
                space.zones = model.catalogue.zones.keys().cloned().collect();
            }
            let count = if spec.partitions == 0 { DEFAULT_PARTITIONS } else { spec.partitions };
            space.partitions = model.place(&space, count)?;
            model.catalogue.spaces.insert(id, space);
            model.review_partitions();
            Ok(id)
        })
    }

    /// Deals each partition to the lightest zones, and in each to the lightest host.
    fn place(&mut self, space: &Space, count: usize) -> Result<Vec<Partition>, ErrorCode> {
        if repeats(&space.zones) {
            return Err(ErrorCode::InvalidParm);
        } else if space.zones.len() < space.replica_factor {
            return Err(ErrorCode::ZoneNotEnough);
        } else if !space.zones.iter().all(|zone| self.catalogue.zones.contains_key(zone)) {
            return Err(ErrorCode::ZoneNotFound);
        }
        let mut zones: Vec<Vec<(usize, &Addr)>> = (self.catalogue.zones.iter())
            .filter(|(zone, hosts)| {
                space.zones.contains(zone) && hosts.iter().any(|h| self.is_online(h))
            })
            .map(|(_, hosts)| hosts.iter().map(|host| (0, host)).collect())
            .collect();
        if zones.len() < space.replica_factor {
            return Err(ErrorCode::ZoneNotEnough);
        }
        // Ties break the same way throughout one space, so hosts share partitions in fixed
        // groups. That is the layout on which removing a host makes the planner spin.
        self.rng.shuffle(&mut zones);
        let mut partitions = Vec::with_capacity(count);
        for id in (1..).take(count) {
            zones.sort_by_key(|hosts| hosts.iter().map(|(load, _)| load).sum::<usize>());
            let mut part = Partition { id, ..Partition::default() };
            for hosts in &mut zones[..space.replica_factor] {
                if !hosts.iter().all(|(_, host)| self.is_online(host)) {
                    return Err(ErrorCode::NoHosts);
                }
                let (load, host) = hosts.iter_mut().min().ok_or(ErrorCode::NoHosts)?;
                *load += 1;
                part.peers.push(host.clone());
                let home = self.homes.get(*host).cloned();
                part.replicas.extend(home.map(|volume| Replica { host: host.clone(), volume }));
            }
            partitions.push(part);
        }
        Ok(partitions)
    }

    /// `dropSpace`, which takes the space's jobs with it.
    pub fn drop_space(&mut self, metad: &Addr, name: &str) -> Reply<()> {
        self.write(metad, Write::DropSpace(name.into()), |model| {
            let id = model.space_named(name).ok_or(ErrorCode::SpaceNotFound)?.id;
            model.catalogue.spaces.remove(&id);
            model.catalogue.jobs.retain(|_, job| job.space != id);
            model.accounts_mut().users.values_mut().for_each(|user| _ = user.roles.remove(&id));
            model.scheduler.forget_space(id);
            Ok(())
        })
    }

    /// `alterSpace` with ADD_ZONE. No data moves.
    pub fn alter_space(&mut self, metad: &Addr, name: &str, zones: &[String]) -> Reply<()> {
        let write = Write::AlterSpace { space: name.into(), zones: zones.to_vec() };
        self.write(metad, write, |Model { catalogue, .. }| {
            let space = catalogue.spaces.values_mut().find(|space| space.name == name);
            let space = space.ok_or(ErrorCode::SpaceNotFound)?;
            let mut widened = space.zones.clone();
            for zone in zones {
                if widened.contains(zone) {
                    return Err(ErrorCode::Conflict.into());
                } else if !catalogue.zones.contains_key(zone) {
                    return Err(ErrorCode::ZoneNotFound.into());
                }
                widened.push(zone.clone());
            }
            space.zones = widened;
            Ok(())
        })
    }

    /// Sets the size of one copy of each of the space's partitions, 1 MiB at first.
    pub fn set_partition_bytes(&mut self, space: SpaceId, bytes: u64) {
        if let Some(space) = self.catalogue.spaces.get_mut(&space) {
            space.partition_bytes = bytes;
        }
    }

    /// Makes every storaged refuse to tell the space's size.
    pub fn hide_size(&mut self, space: SpaceId) {
        if let Some(space) = self.catalogue.spaces.get_mut(&space) {
            space.hides_size = true;
        }
    }
}
