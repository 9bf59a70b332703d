//! The calls about hosts and zones. Each write takes effect for all its hosts or for none.

use std::collections::BTreeMap;

use super::{ErrorCode, Model, PartId, Reply, Write};
use crate::{Addr, Role};

/// Which hosts `listHosts` is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostKind {
    /// Registered storage hosts, with their partitions.
    Alloc,
    /// Every graphd that was ever heard from.
    Graph,
    /// The raft members, leader first.
    Meta,
    /// Registered storage hosts, without their partitions.
    Storage,
}

/// One row of `listHosts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostItem {
    /// The host.
    pub addr: Addr,
    /// What it runs.
    pub role: Role,
    /// ONLINE or OFFLINE.
    pub online: bool,
    /// Whether it ever sent a heartbeat, and so has a version to show.
    pub heard_from: bool,
    /// The partitions it last said it leads, by space name.
    pub leader_parts: BTreeMap<String, Vec<PartId>>,
    /// The partitions placed on it, by space name.
    pub all_parts: BTreeMap<String, Vec<PartId>>,
}

impl Model {
    /// `listHosts`. A host that holds partitions but is not registered does not show.
    pub fn list_hosts(&self, metad: &Addr, kind: HostKind) -> Reply<Vec<HostItem>> {
        self.admit_read(metad)?;
        let registered = self.catalogue.zones.values().flatten();
        Ok(match kind {
            HostKind::Storage => registered.map(|host| self.row(host, Role::Storage)).collect(),
            HostKind::Alloc => registered.map(|host| self.row_with_parts(host)).collect(),
            HostKind::Graph => (self.catalogue.heartbeats.iter())
                .filter(|(_, heartbeat)| heartbeat.role == Role::Graph)
                .map(|(host, _)| self.row(host, Role::Graph))
                .collect(),
            HostKind::Meta => {
                let followers = self.running[metad].daemon.metads.iter().filter(|m| *m != metad);
                let row = |member| HostItem {
                    online: self.responsive(member).is_some(),
                    heard_from: true,
                    ..self.row(member, Role::Meta)
                };
                [metad].into_iter().chain(followers).map(row).collect()
            }
        })
    }

    fn row(&self, host: &Addr, role: Role) -> HostItem {
        HostItem {
            addr: host.clone(),
            role,
            online: self.is_online(host),
            heard_from: self.catalogue.heartbeats.contains_key(host),
            leader_parts: BTreeMap::new(),
            all_parts: BTreeMap::new(),
        }
    }

    fn row_with_parts(&self, host: &Addr) -> HostItem {
        let mut row = self.row(host, Role::Storage);
        for space in self.catalogue.spaces.values() {
            let held: Vec<_> = space.parts_on(host).collect();
            let led: Vec<_> = (space.partitions.iter())
                .filter(|part| part.reported_leader.as_ref().is_some_and(|(by, _)| by == host))
                .map(|part| part.id)
                .collect();
            if !held.is_empty() {
                row.all_parts.insert(space.name.clone(), held);
            }
            if row.online && !led.is_empty() {
                row.leader_parts.insert(space.name.clone(), led);
            }
        }
        row
    }

    /// `listZones`: the hosts of each zone.
    pub fn list_zones(&self, metad: &Addr) -> Reply<&BTreeMap<String, Vec<Addr>>> {
        self.admit_read(metad).map(|()| &self.catalogue.zones)
    }

    /// `addHosts`: each host gets a zone of its own, which joins every space.
    pub fn add_hosts(&mut self, metad: &Addr, hosts: &[Addr]) -> Reply<()> {
        self.write(metad, Write::AddHosts(hosts.to_vec()), |model| {
            check_batch(hosts)?;
            for host in hosts {
                let heartbeat = model.catalogue.heartbeats.get(host);
                if heartbeat.is_some_and(|last| last.role == Role::Graph) && model.is_online(host) {
                    return Err(ErrorCode::HostCanNotBeAdded.into());
                } else if model.catalogue.is_registered(host) {
                    return Err(ErrorCode::Existed.into());
                } else if model.catalogue.zones.contains_key(&host.default_zone()) {
                    return Err(ErrorCode::KeyHasExists.into());
                }
            }
            for host in hosts {
                let zone = host.default_zone();
                if model.catalogue.zones.insert(zone.clone(), vec![host.clone()]).is_none() {
                    model.catalogue.spaces.values_mut().for_each(|s| s.zones.push(zone.clone()));
                }
            }
            Ok(())
        })
    }

    /// `addHostsIntoZone`. Existing spaces do not get a new zone.
    pub fn add_hosts_into_zone(
        &mut self,
        metad: &Addr,
        hosts: &[Addr],
        zone: &str,
        is_new: bool,
    ) -> Reply<()> {
        let write = Write::AddHostsIntoZone { hosts: hosts.to_vec(), zone: zone.into(), is_new };
        self.write(metad, write, |Model { catalogue, .. }| {
            check_batch(hosts)?;
            let exists = catalogue.zones.contains_key(zone);
            if hosts.iter().any(|host| catalogue.is_registered(host)) || (is_new && exists) {
                return Err(ErrorCode::Existed.into());
            } else if !is_new && !exists {
                return Err(ErrorCode::ZoneNotFound.into());
            }
            let members = catalogue.zones.entry(zone.into()).or_default();
            for host in hosts {
                if !members.contains(host) {
                    members.push(host.clone());
                }
            }
            Ok(())
        })
    }

    /// `dropHosts`. It looks at placement only, not at moves under way.
    pub fn drop_hosts(&mut self, metad: &Addr, hosts: &[Addr]) -> Reply<()> {
        self.write(metad, Write::DropHosts(hosts.to_vec()), |Model { catalogue, .. }| {
            check_batch(hosts)?;
            let spaces = || catalogue.spaces.values();
            if spaces().any(|space| hosts.iter().any(|host| space.parts_on(host).next().is_some()))
            {
                return Err(ErrorCode::RelatedSpaceExists.into());
            }
            let emptied: Vec<_> = (catalogue.zones.iter())
                .filter(|(_, members)| members.iter().all(|member| hosts.contains(member)))
                .map(|(zone, _)| zone.clone())
                .collect();
            for space in spaces() {
                let kept = space.zones.iter().filter(|zone| !emptied.contains(zone)).count();
                if kept < space.zones.len() && kept < space.replica_factor {
                    return Err(ErrorCode::Conflict.into());
                }
            }
            if !hosts.iter().all(|host| catalogue.is_registered(host)) {
                return Err(ErrorCode::NoHosts.into());
            }
            catalogue.heartbeats.retain(|host, _| !hosts.contains(host));
            catalogue.zones.retain(|_, members| {
                members.retain(|member| !hosts.contains(member));
                !members.is_empty()
            });
            for space in catalogue.spaces.values_mut() {
                space.zones.retain(|zone| !emptied.contains(zone));
            }
            Ok(())
        })
    }
}

fn check_batch(hosts: &[Addr]) -> Result<(), ErrorCode> {
    if hosts.is_empty() || repeats(hosts) { Err(ErrorCode::InvalidParm) } else { Ok(()) }
}

/// metad notices a repeat only when the two are neighbours.
pub(super) fn repeats<T: PartialEq>(items: &[T]) -> bool {
    items.windows(2).any(|pair| pair[0] == pair[1])
}
