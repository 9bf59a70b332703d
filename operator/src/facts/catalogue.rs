//! What metad and the raft groups say, tied to this cluster's pods.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component;
use nebula_meta_client::{
    Host,
    proto::{Job, Partition, ReplicaState, Topology},
};

use crate::{desired::Desired, names::ordinal_after};

#[derive(Clone, Debug)]
pub struct Catalogue {
    /// Partitions and moves refer to hosts by their index here.
    pub hosts: Vec<StorageHost>,
    pub spaces: Vec<Space>,
    /// The ordinal of the metad that leads.
    pub leader: u32,
    pub version: String,
    by_ordinal: BTreeMap<u32, u32>,
}

#[derive(Clone, Debug)]
pub struct StorageHost {
    pub index: u32,
    pub address: Host,
    /// `None` if it is not named after one of this cluster's pods.
    pub ordinal: Option<u32>,
    /// `None` if it is not registered.
    pub zone: Option<String>,
    pub own_zone: bool,
    pub online: bool,
    /// Partition copies, over all spaces.
    pub copies: u32,
    pub leads: u32,
}

#[derive(Clone, Debug)]
pub struct Space {
    pub id: i32,
    pub name: String,
    pub replica_factor: usize,
    /// 0 for integer ids. `None` from a gateway that does not say.
    pub vid_length: Option<u32>,
    pub zones: BTreeSet<String>,
    pub partitions: Vec<Partition>,
    /// Newest first.
    pub jobs: Vec<Job>,
    copies: Vec<u32>,
}

impl Catalogue {
    pub fn new(topology: Topology, desired: &Desired) -> Result<Self, String> {
        let ordinals = |component| {
            let (workload, subdomain) =
                (desired.names.workload(component), desired.names.subdomain(component));
            let port = u32::from(desired.spec.thrift_port(component));
            move |host: &Host| {
                let (pod, rest) = host.name.split_once('.')?;
                ordinal_after(&workload, pod).filter(|_| rest == subdomain && host.port == port)
            }
        };
        let leader = topology.leader.as_ref().and_then(ordinals(Component::Metad));
        let leader = leader.ok_or("the metad that answered is not one of this cluster's pods")?;

        let storaged = ordinals(Component::Storaged);
        let mut hosts = Vec::with_capacity(topology.hosts.len());
        for (index, host) in (0..).zip(topology.hosts) {
            let address = host.host.unwrap_or_default();
            let (ordinal, zone, own_zone, online) =
                (storaged(&address), host.zone, host.own_zone, host.online);
            hosts.push(StorageHost {
                index,
                address,
                ordinal,
                zone,
                own_zone,
                online,
                copies: 0,
                leads: 0,
            });
        }

        let mut spaces = Vec::with_capacity(topology.spaces.len());
        for space in topology.spaces {
            let placed =
                space.partitions.iter().flat_map(|p| p.hosts.iter().chain(&p.leader).copied());
            let moved = space
                .jobs
                .iter()
                .flat_map(|job| &job.moves)
                .flat_map(|one| [one.source, one.target]);
            if placed.chain(moved).any(|index| index as usize >= hosts.len()) {
                return Err("the topology refers to a host that it does not list".into());
            }
            let mut copies = vec![0; hosts.len()];
            for partition in &space.partitions {
                for &index in &partition.hosts {
                    copies[index as usize] += 1;
                    hosts[index as usize].copies += 1;
                    hosts[index as usize].leads += u32::from(partition.leader == Some(index));
                }
            }
            spaces.push(Space {
                id: space.id,
                name: space.name,
                replica_factor: space.replica_factor as usize,
                vid_length: space.vid_length,
                zones: space.zones.into_iter().collect(),
                partitions: space.partitions,
                jobs: space.jobs,
                copies,
            });
        }
        let by_ordinal =
            hosts.iter().filter_map(|host| Some((host.ordinal?, host.index))).collect();
        Ok(Self { hosts, spaces, leader, version: topology.version, by_ordinal })
    }

    pub fn at(&self, index: u32) -> &StorageHost {
        &self.hosts[index as usize]
    }

    /// The host of a storaged pod, if metad mentions it anywhere.
    pub fn host(&self, ordinal: u32) -> Option<&StorageHost> {
        self.by_ordinal.get(&ordinal).map(|index| self.at(*index))
    }

    /// The hosts that are named after this cluster's pods, by rising ordinal.
    pub fn ours(&self) -> impl DoubleEndedIterator<Item = (u32, &StorageHost)> {
        self.by_ordinal.iter().map(|(ordinal, index)| (*ordinal, self.at(*index)))
    }

    pub fn space_named(&self, name: &str) -> Option<&Space> {
        self.spaces.iter().find(|space| space.name == name)
    }

    pub fn is_registered(&self, ordinal: u32) -> bool {
        self.host(ordinal).is_some_and(StorageHost::is_registered)
    }

    /// The registered hosts that a space may use.
    pub fn hosts_of<'a>(&'a self, space: &'a Space) -> impl Iterator<Item = &'a StorageHost> {
        self.hosts
            .iter()
            .filter(|host| host.zone.as_ref().is_some_and(|zone| space.zones.contains(zone)))
    }

    /// For each host of a space, how many partitions it leads beyond its share, and that share.
    pub fn leader_surpluses<'a>(&'a self, space: &'a Space) -> impl Iterator<Item = (f64, f64)> {
        let mut leads = vec![0u32; self.hosts.len()];
        for index in space.partitions.iter().filter_map(|partition| partition.leader) {
            leads[index as usize] += 1;
        }
        self.hosts_of(space).map(move |host| {
            let share = f64::from(space.copies_on(host)) / space.replica_factor.max(1) as f64;
            (f64::from(leads[host.index as usize]) - share, share)
        })
    }

    /// Every partition that a host has a copy of.
    pub fn partitions_on(&self, host: &StorageHost) -> impl Iterator<Item = (&Space, &Partition)> {
        let index = host.index;
        let all =
            self.spaces.iter().flat_map(|space| space.partitions.iter().map(move |p| (space, p)));
        all.filter(move |(_, partition)| partition.hosts.contains(&index))
    }
}

impl StorageHost {
    pub fn is_registered(&self) -> bool {
        self.zone.is_some()
    }

    /// Its zone, if it is in a named one.
    pub fn named_zone(&self) -> Option<&str> {
        self.zone.as_deref().filter(|_| !self.own_zone)
    }

    /// Its pod's name, or its address if it is someone else's.
    pub fn name(&self) -> String {
        match (self.ordinal, self.address.name.split_once('.')) {
            (Some(_), Some((pod, _))) => pod.to_owned(),
            _ => self.address.to_string(),
        }
    }
}

impl Space {
    pub fn copies_on(&self, host: &StorageHost) -> u32 {
        self.copies[host.index as usize]
    }
}

/// The states of copies, by storaged or metad ordinal and then by space and partition.
pub type ReplicaStates = BTreeMap<(Component, u32), BTreeMap<(i32, i32), ReplicaState>>;

/// Which copies have caught up. metad's own group is partition 0 of space 0.
#[derive(Clone, Debug, Default)]
pub struct Raft {
    caught_up: BTreeSet<(Component, u32, (i32, i32))>,
    /// Copies in groups where none that was asked leads, which are level with the best of those.
    level: BTreeSet<(u32, (i32, i32))>,
    leaders: BTreeMap<(i32, i32), u32>,
    /// How many copies each storaged has opened, by ordinal.
    opened: BTreeMap<u32, u32>,
    /// How much of its log each metad that votes has committed, by ordinal.
    metad_logs: BTreeMap<u32, i64>,
}

impl Raft {
    /// Compares `later` states with the leaders' `earlier` ones, so that writes in between do not
    /// count as lag. An idle follower trails by one entry.
    pub fn judge(earlier: &ReplicaStates, later: &ReplicaStates) -> Self {
        let rank = |state: &ReplicaState| (state.leader, state.term, state.committed);
        let mut best: BTreeMap<_, &ReplicaState> = BTreeMap::new();
        for (partition, state) in earlier.values().flatten().filter(|(_, state)| state.voting) {
            if best.get(partition).is_none_or(|known| rank(known) < rank(state)) {
                best.insert(*partition, state);
            }
        }
        let mut raft = Self::default();
        for (&(component, ordinal), states) in later {
            for (partition, state) in states {
                let is_level = |best: &&&ReplicaState| {
                    state.voting
                        && state.term == best.term
                        && state.committed >= best.committed.saturating_sub(1)
                };
                let best = best.get(partition).filter(is_level);
                if best.is_some_and(|best| best.leader) {
                    raft.caught_up.insert((component, ordinal, *partition));
                } else if best.is_some_and(|best| best.committed > 0) {
                    raft.level.insert((ordinal, *partition));
                }
                if state.voting && component == Component::Storaged {
                    *raft.opened.entry(ordinal).or_default() += 1;
                }
                if state.voting && component == Component::Metad {
                    raft.metad_logs.insert(ordinal, state.committed);
                }
                if state.leader {
                    raft.leaders.insert(*partition, ordinal);
                }
            }
        }
        raft
    }

    pub fn copies_opened(&self, ordinal: u32) -> u32 {
        self.opened.get(&ordinal).copied().unwrap_or(0)
    }

    pub fn copies_caught_up(&self, ordinal: u32) -> usize {
        let copy = |partition| (Component::Storaged, ordinal, (partition, partition));
        self.caught_up.range(copy(i32::MIN)..=copy(i32::MAX)).count()
    }

    pub fn metad_caught_up(&self, ordinal: u32) -> bool {
        self.caught_up.contains(&(Component::Metad, ordinal, (0, 0)))
    }

    /// Whether a metad holds any catalogue. `None` if it does not run, or does not vote.
    pub fn metad_has_data(&self, ordinal: u32) -> Option<bool> {
        self.metad_logs.get(&ordinal).map(|committed| *committed > 0)
    }

    /// Someone else's host cannot be asked, so it never counts. Where one leads, our copies can be
    /// compared only with each other.
    pub fn copy_caught_up(
        &self,
        catalogue: &Catalogue,
        host: &StorageHost,
        space: &Space,
        partition: &Partition,
    ) -> bool {
        let leader = partition.leader.map(|index| catalogue.at(index));
        let is_led_from_outside =
            leader.is_some_and(|leader| leader.ordinal.is_none() && leader.online);
        host.ordinal.is_some_and(|ordinal| {
            self.caught_up.contains(&(Component::Storaged, ordinal, (space.id, partition.id)))
                || (is_led_from_outside
                    && self.level.contains(&(ordinal, (space.id, partition.id))))
        })
    }

    /// The indexes of the hosts that have a copy that is not caught up.
    pub fn hosts_behind(&self, catalogue: &Catalogue) -> BTreeSet<u32> {
        let mut behind = BTreeSet::new();
        for space in &catalogue.spaces {
            for partition in &space.partitions {
                let lags = |index: &&u32| {
                    !self.copy_caught_up(catalogue, catalogue.at(**index), space, partition)
                };
                behind.extend(partition.hosts.iter().filter(lags));
            }
        }
        behind
    }

    /// The ordinal of the storaged that leads a partition.
    pub fn leader(&self, space: &Space, partition: &Partition) -> Option<u32> {
        self.leaders.get(&(space.id, partition.id)).copied()
    }
}
