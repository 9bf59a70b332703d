//! metad's catalogue as counts: all that status tells of it, and all that a forecast needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nebula_crds::{
    Component::{Metad, Storaged},
    NebulaClusterStatus,
};
use nebula_meta_client::{
    Host,
    proto::{self, Job, JobKind, JobState, Partition, Topology},
};
use nebula_operator::{desired::Desired, facts::Catalogue};

#[derive(Clone, Default)]
pub(super) struct Layout {
    hosts: Vec<Member>,
    spaces: Vec<Space>,
    meta_leader: u32,
    last_job: i32,
    /// The host that restarted last, which leads nothing until leaders are balanced.
    pub(super) leaderless: Option<u32>,
}

#[derive(Clone)]
struct Member {
    address: Host,
    ordinal: Option<u32>,
    /// `None` if it is not registered.
    zone: Option<String>,
    own_zone: bool,
    online: bool,
}

#[derive(Clone)]
struct Space {
    id: i32,
    name: String,
    replica_factor: u32,
    partitions: usize,
    zones: BTreeSet<String>,
    /// By index into the hosts.
    copies: Vec<u32>,
    jobs: Vec<Job>,
}

fn own_zone(address: &Host) -> String {
    format!("default_zone_{address}")
}

fn finished_job(last_id: &mut i32, kind: JobKind) -> Job {
    *last_id += 1;
    Job { id: *last_id, kind: kind.into(), state: JobState::Finished.into(), ..Job::default() }
}

impl Layout {
    pub(super) fn of(status: &NebulaClusterStatus, desired: &Desired) -> Result<Self> {
        let hosts = status.storaged.hosts.iter().map(|host| {
            let ordinal = desired.names.ordinal_of_pod(Storaged, &host.name);
            let (name, port) = host.name.rsplit_once(':').unwrap_or((&host.name, ""));
            let foreign = || Host::new(name, port.parse::<u16>().unwrap_or_default());
            let address = ordinal.map_or_else(foreign, |ordinal| desired.host(Storaged, ordinal));
            let zone = (host.state != "UNREGISTERED")
                .then(|| host.zone.clone().unwrap_or_else(|| own_zone(&address)));
            let own_zone = zone.is_some() && host.zone.is_none();
            Member { address, ordinal, zone, own_zone, online: host.state == "ONLINE" }
        });
        let hosts: Vec<_> = hosts.collect();
        let spaces = status.storaged.spaces.iter().map(|space| {
            let counts = space.read_copies().filter(|counts| counts.len() == hosts.len());
            let counts = counts.with_context(|| {
                format!("cannot read the status of space `{}`; use the operator's own version of this plugin", space.name)
            })?;
            let inside = hosts.iter().zip(&counts).filter(|(_, count)| count.is_some());
            Ok(Space {
                id: space.id,
                name: space.name.clone(),
                replica_factor: space.replica_factor.unsigned_abs(),
                partitions: space.partitions.max(1).unsigned_abs() as usize,
                zones: inside.filter_map(|(host, _)| host.zone.clone()).collect(),
                copies: counts.into_iter().map(Option::unwrap_or_default).collect(),
                jobs: Vec::new(),
            })
        });
        let spaces = spaces.collect::<Result<_>>()?;
        let leader = status.meta_leader.as_ref();
        let meta_leader = leader.and_then(|pod| desired.names.ordinal_of_pod(Metad, pod));
        Ok(Self { hosts, spaces, meta_leader: meta_leader.unwrap_or(0), ..Self::default() })
    }

    fn member(&mut self, ordinal: u32) -> Option<&mut Member> {
        self.hosts.iter_mut().find(|host| host.ordinal == Some(ordinal))
    }

    pub(super) fn is_registered(&self, ordinal: u32) -> bool {
        self.hosts.iter().any(|host| host.ordinal == Some(ordinal) && host.zone.is_some())
    }

    pub(super) fn offline_hosts(&self) -> usize {
        self.hosts.iter().filter(|host| !host.online).count()
    }

    pub(super) fn set_online(&mut self, ordinal: u32, online: bool) {
        if let Some(host) = self.member(ordinal) {
            host.online = online;
        }
    }

    /// A host's own zone joins every space. A named one does not.
    pub(super) fn register(&mut self, desired: &Desired, ordinal: u32, zone: Option<&String>) {
        let address = desired.host(Storaged, ordinal);
        if zone.is_none() {
            for space in &mut self.spaces {
                space.zones.insert(own_zone(&address));
            }
        }
        let joined = Member {
            zone: Some(zone.cloned().unwrap_or_else(|| own_zone(&address))),
            own_zone: zone.is_none(),
            address,
            ordinal: Some(ordinal),
            online: false,
        };
        if let Some(known) = self.member(ordinal) {
            *known = joined;
            return;
        }
        self.hosts.push(joined);
        self.spaces.iter_mut().for_each(|space| space.copies.push(0));
    }

    pub(super) fn unregister(&mut self, ordinal: u32) {
        if let Some(index) = self.hosts.iter().position(|host| host.ordinal == Some(ordinal)) {
            self.hosts.remove(index);
            for space in &mut self.spaces {
                space.copies.remove(index);
            }
        }
    }

    pub(super) fn add_zone(&mut self, space: i32, zone: &str) {
        if let Some(space) = self.spaces.iter_mut().find(|known| known.id == space) {
            space.zones.insert(zone.into());
        }
    }

    /// Runs a data job to its end, and returns the fewest copies that it must move for that.
    pub(super) fn move_data(&mut self, space: i32, across: bool, emptying: &BTreeSet<u32>) -> u32 {
        let hosts = &self.hosts;
        let Some(space) = self.spaces.iter_mut().find(|known| known.id == space) else { return 0 };
        let is_named = |index: usize| hosts[index].ordinal.is_some_and(|o| emptying.contains(&o));
        let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, host) in hosts.iter().enumerate() {
            if let Some(zone) = host.zone.as_ref().filter(|zone| space.zones.contains(*zone)) {
                zones.entry(zone).or_default().push(index);
            }
        }
        let before = space.copies.clone();
        if across {
            level(&mut space.copies, zones.into_values().collect(), is_named);
        } else {
            for members in zones.into_values() {
                let singly = members.into_iter().map(|index| vec![index]).collect();
                level(&mut space.copies, singly, is_named);
            }
        }
        let named = (0..hosts.len()).filter(|index| is_named(*index));
        let removes = named.map(|index| hosts[index].address.clone()).collect();
        let kind = if across { JobKind::AcrossZones } else { JobKind::WithinZones };
        space.jobs.insert(0, Job { removes, ..finished_job(&mut self.last_job, kind) });
        before.iter().zip(&space.copies).map(|(before, after)| before.saturating_sub(*after)).sum()
    }

    pub(super) fn balance_leaders(&mut self) {
        self.leaderless = None;
        if let Some(space) = self.spaces.first_mut() {
            space.jobs.insert(0, finished_job(&mut self.last_job, JobKind::Leaders));
        }
    }

    pub(super) fn catalogue(&self, desired: &Desired) -> Result<Catalogue, String> {
        let host = |host: &Member| proto::StorageHost {
            host: Some(host.address.clone()),
            zone: host.zone.clone(),
            own_zone: host.own_zone,
            online: host.online,
        };
        let space = |space: &Space| proto::Space {
            id: space.id,
            name: space.name.clone(),
            replica_factor: space.replica_factor,
            zones: space.zones.iter().cloned().collect(),
            partitions: self.partitions(space),
            jobs: space.jobs.clone(),
            vid_length: None,
        };
        let topology = Topology {
            digests: None,
            hosts: self.hosts.iter().map(host).collect(),
            spaces: self.spaces.iter().map(space).collect(),
            leader: Some(desired.host(Metad, self.meta_leader)),
            version: String::new(),
        };
        Catalogue::new(topology, desired)
    }

    /// One placement with these counts. Copies are handed out zone by zone, so no zone gets two of
    /// one partition.
    fn partitions(&self, space: &Space) -> Vec<Partition> {
        let empty = |id| Partition { id, ..Partition::default() };
        let mut partitions: Vec<_> = (1..).take(space.partitions).map(empty).collect();
        let mut order: Vec<_> = (0..).zip(&self.hosts).collect();
        order.sort_by_key(|(_, host)| &host.zone);
        let copies = order.into_iter().flat_map(|(index, _): (u32, _)| {
            std::iter::repeat_n(index, space.copies[index as usize] as usize)
        });
        for (turn, index) in copies.enumerate() {
            partitions[turn % space.partitions].hosts.push(index);
        }

        // A host should lead in proportion to its copies. The one that is furthest below that leads
        // the next partition.
        let mut owed = vec![0i64; self.hosts.len()];
        for partition in &mut partitions {
            partition.hosts.iter().for_each(|index| owed[*index as usize] += 1);
            let may_lead = |index: &u32| {
                let host = &self.hosts[*index as usize];
                host.online && (host.ordinal.is_none() || host.ordinal != self.leaderless)
            };
            let candidates = partition.hosts.iter().copied().filter(may_lead);
            partition.leader = candidates.max_by_key(|index| owed[*index as usize]);
            if let Some(leader) = partition.leader {
                owed[leader as usize] -= i64::from(space.replica_factor);
            }
        }
        partitions
    }
}

/// Empties the groups of hosts that have a named one, and brings the others within one copy.
fn level(copies: &mut [u32], groups: Vec<Vec<usize>>, is_named: impl Fn(usize) -> bool) {
    let load = |copies: &[u32], group: &[usize]| group.iter().map(|i| copies[*i]).sum::<u32>();
    let total: u32 = groups.iter().map(|group| load(copies, group)).sum();
    let (emptied, mut kept): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| group.iter().any(|index| is_named(*index)));
    let Some(share) = total.checked_div(kept.len() as u32) else { return };
    emptied.into_iter().flatten().for_each(|index| copies[index] = 0);
    kept.sort_by_key(|group| std::cmp::Reverse(load(copies, group)));
    for (rank, group) in (0..).zip(&kept) {
        let (now, goal) =
            (load(copies, group), share + u32::from(rank < total % kept.len() as u32));
        for _ in now..goal {
            if let Some(&lightest) = group.iter().min_by_key(|index| copies[**index]) {
                copies[lightest] += 1;
            }
        }
        for _ in goal..now {
            if let Some(&heaviest) = group.iter().max_by_key(|index| copies[**index]) {
                copies[heaviest] -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_empties_the_named_hosts_and_levels_the_rest() {
        let mut copies = [9, 0, 5, 6];
        level(&mut copies, (0..4).map(|index| vec![index]).collect(), |index| index == 3);
        assert_eq!(copies, [7, 6, 7, 0]);
    }

    #[test]
    fn a_job_across_zones_levels_zones_and_not_hosts() {
        let mut copies = [6, 6, 0];
        level(&mut copies, vec![vec![0, 1], vec![2]], |_| false);
        assert_eq!(copies, [3, 3, 6]);
    }
}
