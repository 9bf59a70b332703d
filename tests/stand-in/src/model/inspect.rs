//! The truth about the cluster, whether or not any metad would tell it.

use super::{ClusterId, Job, Model, Space, SpaceId};
use crate::Addr;

/// A storage host that metad knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisteredHost<'a> {
    /// The host.
    pub addr: &'a Addr,
    /// Its zone.
    pub zone: &'a str,
    /// What metad believes.
    pub online: bool,
    /// Whether a storaged of this cluster really serves there.
    pub serving: bool,
}

impl Model {
    /// The id of the current catalogue, once there has been a meta leader.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.catalogue.id
    }

    /// Every registered host, by zone.
    pub fn hosts(&self) -> impl Iterator<Item = RegisteredHost<'_>> {
        self.catalogue.zones.iter().flat_map(move |(zone, hosts)| {
            hosts.iter().map(move |addr| RegisteredHost {
                addr,
                zone,
                online: self.is_online(addr),
                serving: self.serving_volume(addr).is_some(),
            })
        })
    }

    /// Whether the host is registered.
    pub fn is_registered(&self, host: &Addr) -> bool {
        self.catalogue.is_registered(host)
    }

    /// Every space of the current catalogue.
    pub fn spaces(&self) -> impl Iterator<Item = &Space> {
        self.catalogue.spaces.values()
    }

    /// The space with that id.
    pub fn space(&self, id: SpaceId) -> Option<&Space> {
        self.catalogue.spaces.get(&id)
    }

    /// The space with that name.
    pub fn space_named(&self, name: &str) -> Option<&Space> {
        self.spaces().find(|space| space.name == name)
    }

    /// Every job of every space, oldest first.
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.catalogue.jobs.values()
    }

    /// The metad whose planner is looping, if any.
    pub fn spinning_metad(&self) -> Option<&Addr> {
        self.running.iter().find(|(_, process)| process.spinning).map(|(addr, _)| addr)
    }

    /// The space of that name, if the storaged has learnt of it from a heartbeat.
    pub(crate) fn space_known_to(&self, host: &Addr, name: &str) -> Option<&Space> {
        let known = &self.running.get(host)?.known_spaces;
        self.serving_volume(host)?;
        self.space_named(name).filter(|space| known.contains(&space.id))
    }

    /// Whether the storaged holds a partition of the space, or did since it started.
    pub(crate) fn has_opened(&self, host: &Addr, space: &Space) -> bool {
        let mut given_up = self.running.get(host).into_iter().flat_map(|p| p.given_up.keys());
        space.parts_on(host).next().is_some() || given_up.any(|(id, _)| *id == space.id)
    }

    /// The bytes of the space on the volume of a serving storaged.
    pub fn stored_bytes(&self, host: &Addr, space: &Space) -> u64 {
        let volume = self.serving_volume(host);
        let copies = space.partitions.iter().flat_map(|part| part.good_copies());
        let held = copies.filter(|replica| Some(&replica.volume) == volume).count();
        space.partition_bytes.saturating_mul(held as u64)
    }
}
