//! What a daemon has on its volume, as text, so that a real backup can carry it to another model.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Accounts, ClusterId, Model, PartId, Partition, Replica, Space, SpaceId, Trap,
    catalogue::Catalogue, processes::Volume,
};
use crate::{Addr, VolumeId};

type Host = (String, u16);

#[derive(Serialize, Deserialize)]
struct SavedCatalogue {
    id: ClusterId,
    last_id: i32,
    zones: BTreeMap<String, Vec<Host>>,
    spaces: Vec<SavedSpace>,
    listener_spaces: BTreeSet<SpaceId>,
    has_text_service: bool,
    accounts: Accounts,
}

#[derive(Serialize, Deserialize)]
struct SavedSpace {
    id: SpaceId,
    name: String,
    replica_factor: usize,
    zones: Vec<String>,
    vid_length: Option<i16>,
    placement: Vec<Vec<Host>>,
}

fn saved(hosts: &[Addr]) -> Vec<Host> {
    hosts.iter().map(|addr| (addr.host.to_string(), addr.port)).collect()
}

fn loaded(hosts: Vec<Host>) -> Vec<Addr> {
    hosts.into_iter().map(|(name, port)| Addr::new(name, port)).collect()
}

impl Model {
    /// `None` until there has been a meta leader.
    pub(crate) fn save_catalogue(&self) -> Option<String> {
        let catalogue = &self.catalogue;
        let space = |space: &Space| SavedSpace {
            id: space.id,
            name: space.name.clone(),
            replica_factor: space.replica_factor,
            zones: space.zones.clone(),
            vid_length: space.vid_length,
            placement: space.partitions.iter().map(|part| saved(&part.peers)).collect(),
        };
        let all = SavedCatalogue {
            id: catalogue.id?,
            last_id: catalogue.last_id,
            zones: catalogue
                .zones
                .iter()
                .map(|(zone, hosts)| (zone.clone(), saved(hosts)))
                .collect(),
            spaces: catalogue.spaces.values().map(space).collect(),
            listener_spaces: catalogue.listener_spaces.clone(),
            has_text_service: catalogue.has_text_service,
            accounts: catalogue.accounts.clone(),
        };
        serde_json::to_string(&all).ok()
    }

    pub(crate) fn has_used(&self, volume: &VolumeId) -> bool {
        self.volumes.contains_key(volume)
    }

    /// Puts a catalogue on a metad's volume. Its partitions count as lost until a copy turns up.
    pub(crate) fn load_catalogue_onto(
        &mut self,
        volume: &VolumeId,
        text: &str,
    ) -> serde_json::Result<()> {
        let all: SavedCatalogue = serde_json::from_str(text)?;
        // A copy of the running catalogue is only behind it.
        if self.catalogue.id == Some(all.id) {
            self.volumes.insert(volume.clone(), Volume { cluster: Some(all.id) });
            return Ok(());
        }
        let space = |space: SavedSpace| {
            let partition = |(id, peers)| Partition {
                id,
                peers: loaded(peers),
                lost: true,
                ..Partition::default()
            };
            let partitions = (1..).zip(space.placement).map(partition).collect();
            let SavedSpace { id, name, replica_factor, zones, vid_length, .. } = space;
            let partition_bytes = 1 << 20;
            (
                id,
                Space {
                    id,
                    name,
                    replica_factor,
                    zones,
                    vid_length,
                    partitions,
                    partition_bytes,
                    hides_size: false,
                },
            )
        };
        let catalogue = Catalogue {
            id: Some(all.id),
            last_id: all.last_id,
            zones: all.zones.into_iter().map(|(zone, hosts)| (zone, loaded(hosts))).collect(),
            spaces: all.spaces.into_iter().map(space).collect(),
            listener_spaces: all.listener_spaces,
            has_text_service: all.has_text_service,
            accounts: all.accounts,
            ..Catalogue::default()
        };
        self.volumes.insert(volume.clone(), Volume { cluster: catalogue.id });
        if self.catalogue.id != catalogue.id {
            self.shelved.insert(all.id, catalogue);
        }
        Ok(())
    }

    /// The partitions of a space that a serving storaged has good copies of.
    pub(crate) fn save_copies(&self, host: &Addr, space: SpaceId) -> Vec<PartId> {
        let partitions = self.space(space).into_iter().flat_map(|space| &space.partitions);
        let is_here = |copy: &Replica| Some(&copy.volume) == self.serving_volume(host);
        partitions
            .filter(|part| part.good_copies().iter().any(is_here))
            .map(|part| part.id)
            .collect()
    }

    /// Puts copies on the volume of a storaged that is starting. It erases any that the catalogue
    /// does not list under its name.
    pub(crate) fn load_copies(
        &mut self,
        host: &Addr,
        volume: &VolumeId,
        space: SpaceId,
        parts: &[PartId],
    ) {
        for id in parts {
            match self.catalogue.partition_mut(space, *id).filter(|part| part.peers.contains(host))
            {
                Some(part) => {
                    part.lost = false;
                    part.replicas.push(Replica { host: host.clone(), volume: volume.clone() });
                }
                None => self.spring(Trap::VolumeErased(host.clone(), volume.clone())),
            }
        }
    }
}
