//! The calls that a backup makes of storaged, and those with which a restore adapts the catalogue.

use std::collections::BTreeSet;

use super::{CallError, ErrorCode, Model, Reply, SpaceId, Write};
use crate::Addr;

/// A checkpoint that a storaged has been asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The storaged.
    pub host: Addr,
    /// The space.
    pub space: SpaceId,
    /// The name of its folder.
    pub name: String,
    /// Whether every host of the space refused writes at that moment.
    pub was_blocked: bool,
}

impl Model {
    /// `blockingWrites`. A block ends only by this call, or with the process.
    pub fn block_writes(&mut self, host: &Addr, space: SpaceId, blocked: bool) -> Reply<()> {
        self.admit_space(host, space)?;
        let process = self.running.get_mut(host).ok_or(CallError::Unreachable)?;
        process.blocked_spaces.retain(|other| *other != space);
        process.blocked_spaces.extend(blocked.then_some(space));
        Ok(())
    }

    /// `createCheckpoint`.
    pub fn create_checkpoint(&mut self, host: &Addr, space: SpaceId, name: &str) -> Reply<()> {
        self.admit_space(host, space)?;
        let is_blocked = |host: &Addr| {
            self.running.get(host).is_some_and(|it| it.blocked_spaces.contains(&space))
        };
        if self.holds_checkpoints && is_blocked(host) {
            return Err(CallError::NoReply);
        }
        let mut hosts =
            self.space(space).into_iter().flat_map(|it| &it.partitions).flat_map(|it| &it.peers);
        let was_blocked = hosts.all(is_blocked);
        self.checkpoints.push(Checkpoint {
            host: host.clone(),
            space,
            name: name.into(),
            was_blocked,
        });
        Ok(())
    }

    fn admit_space(&self, host: &Addr, space: SpaceId) -> Reply<()> {
        self.serving_volume(host).ok_or(CallError::Unreachable)?;
        let is_open = self.space(space).is_some_and(|space| self.has_opened(host, space));
        is_open.then_some(()).ok_or(ErrorCode::SpaceNotFound.into())
    }

    /// While this is on, a storaged that refuses writes does not answer a call for a checkpoint.
    pub fn hold_checkpoints(&mut self, on: bool) {
        self.holds_checkpoints = on;
    }

    /// Every checkpoint that was made, oldest first.
    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.checkpoints
    }

    /// The storaged that refuse writes to some space. A block is kept on each partition, so it
    /// goes when the space is dropped.
    pub fn blocked_hosts(&self) -> Vec<&Addr> {
        let exists = |space: &SpaceId| self.space(*space).is_some();
        let blocked = self.running.iter().filter(|(_, it)| it.blocked_spaces.iter().any(exists));
        blocked.map(|(host, _)| host).collect()
    }

    /// `/replace`: renames a host in the placement and the zones.
    pub fn replace_host(&mut self, metad: &Addr, from: &Addr, to: &Addr) -> Reply<()> {
        self.write(
            metad,
            Write::ReplaceHost(from.clone(), to.clone()),
            |Model { catalogue, .. }| {
                let partitions =
                    catalogue.spaces.values_mut().flat_map(|space| &mut space.partitions);
                let hosts = partitions
                    .flat_map(|part| &mut part.peers)
                    .chain(catalogue.zones.values_mut().flatten());
                hosts.filter(|host| *host == from).for_each(|host| host.clone_from(to));
                Ok(())
            },
        )
    }

    /// `renameZone`, in the spaces too.
    pub fn rename_zone(&mut self, metad: &Addr, from: &str, to: &str) -> Reply<()> {
        self.write(
            metad,
            Write::RenameZone(from.into(), to.into()),
            |Model { catalogue, .. }| {
                let hosts = catalogue.zones.get(from).cloned().ok_or(ErrorCode::ZoneNotFound)?;
                if catalogue.zones.contains_key(to) {
                    return Err(ErrorCode::Existed.into());
                }
                catalogue.zones.remove(from);
                catalogue.zones.insert(to.into(), hosts);
                let zones = catalogue.spaces.values_mut().flat_map(|space| &mut space.zones);
                zones.filter(|zone| *zone == from).for_each(|zone| *zone = to.into());
                Ok(())
            },
        )
    }

    /// Signs in to an Elasticsearch, and gives a space a listener.
    pub fn attach_text_search(&mut self, space: SpaceId) {
        self.catalogue.listener_spaces.insert(space);
        self.catalogue.has_text_service = true;
    }

    /// Creates a full-text index.
    pub fn create_text_index(&mut self, name: &str) {
        self.catalogue.text_indexes.insert(name.into());
    }

    /// Drops every full-text index.
    pub fn drop_text_indexes(&mut self) {
        self.catalogue.text_indexes.clear();
    }

    /// The names of the full-text indexes.
    pub fn text_indexes(&self) -> &BTreeSet<String> {
        &self.catalogue.text_indexes
    }

    /// `listListener`: whether the space has any.
    pub fn has_listeners(&self, metad: &Addr, space: SpaceId) -> Reply<bool> {
        self.admit_read(metad).map(|()| self.catalogue.listener_spaces.contains(&space))
    }

    /// `listServiceClients`: whether there is any.
    pub fn has_text_service(&self, metad: &Addr) -> Reply<bool> {
        self.admit_read(metad).map(|()| self.catalogue.has_text_service)
    }

    /// `removeListener`.
    pub fn remove_listeners(&mut self, metad: &Addr, space: SpaceId) -> Reply<()> {
        self.write(metad, Write::DetachTextSearch, |Model { catalogue, .. }| {
            catalogue
                .listener_spaces
                .remove(&space)
                .then_some(())
                .ok_or(ErrorCode::ListenerNotFound.into())
        })
    }

    /// `signOutService`.
    pub fn sign_out_of_text_service(&mut self, metad: &Addr) -> Reply<()> {
        self.write(metad, Write::DetachTextSearch, |Model { catalogue, .. }| {
            std::mem::take(&mut catalogue.has_text_service)
                .then_some(())
                .ok_or(ErrorCode::KeyNotFound.into())
        })
    }
}
