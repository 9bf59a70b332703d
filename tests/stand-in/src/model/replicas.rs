//! The copies on volumes: how they are lost, refilled and led.

use std::{collections::BTreeMap, time::Duration};

use super::{ClusterId, Model, PartId, Partition, Replica, SpaceId, Trap, catch_up::Lag};
use crate::{Addr, Role, VolumeId};

impl Model {
    /// How many good copies of the partition are being served now.
    pub fn live_copies(&self, partition: &Partition) -> usize {
        partition.good_copies().iter().filter(|replica| self.is_live(replica)).count()
    }

    /// The volume of `host`, if it is a serving storaged of the current cluster.
    pub(super) fn serving_volume(&self, host: &Addr) -> Option<&VolumeId> {
        let process = self.running.get(host)?;
        let is_member =
            process.daemon.role == Role::Storage && process.cluster == self.catalogue.id;
        (process.serving && is_member).then_some(&process.volume)
    }

    fn is_live(&self, replica: &Replica) -> bool {
        self.serving_volume(&replica.host) == Some(&replica.volume)
    }

    pub(super) fn live_holders<'a>(
        &'a self,
        part: &'a Partition,
    ) -> impl Iterator<Item = &'a Addr> {
        part.replicas.iter().filter(|replica| self.is_live(replica)).map(|replica| &replica.host)
    }

    /// A member votes as soon as it serves, even if it holds nothing yet.
    pub(super) fn has_quorum(&self, part: &Partition) -> bool {
        let voters = part.peers.iter().filter(|peer| self.serving_volume(peer).is_some());
        voters.count() >= part.majority()
    }

    /// A starting storaged deletes whatever its metad does not assign to it.
    pub(super) fn open_storage(&mut self, host: &Addr) {
        let Some(process) = self.running.get(host) else { return };
        let (volume, current) = (process.volume.clone(), self.catalogue.id);
        let removes_spaces = process.daemon.auto_remove_invalid_space;
        let erased = self.delete_replicas(|cluster, replica| {
            replica.volume == volume
                && if cluster == current { replica.host != *host } else { removes_spaces }
        });
        if erased {
            self.spring(Trap::VolumeErased(host.clone(), volume.clone()));
        }
        for part in self.catalogue.spaces.values_mut().flat_map(|space| &mut space.partitions) {
            part.lags.retain(|(member, _)| member != host);
            if part.replicas.iter().any(|replica| replica.volume == volume) {
                part.lags.push((host.clone(), Lag::new(self.timing.catch_up)));
            }
        }
        self.homes.insert(host.clone(), volume);
        self.review_partitions();
    }

    /// Deletes the matching copies of every catalogue, and tells whether there were any.
    pub(super) fn delete_replicas(
        &mut self,
        doomed: impl Fn(Option<ClusterId>, &Replica) -> bool,
    ) -> bool {
        let (mut deleted, mut lost) = (false, Vec::new());
        for catalogue in self.shelved.values_mut().chain([&mut self.catalogue]) {
            for space in catalogue.spaces.values_mut() {
                for part in &mut space.partitions {
                    let before = part.replicas.len();
                    part.replicas.retain(|replica| !doomed(catalogue.id, replica));
                    deleted |= part.replicas.len() < before;
                    if before > 0 && part.replicas.is_empty() && !part.lost {
                        part.lost = true;
                        lost.push(Trap::PartitionLost(space.id, part.id));
                    }
                }
            }
        }
        lost.into_iter().for_each(|trap| self.spring(trap));
        deleted
    }

    /// Follows any change to the set of storaged that serve.
    pub(super) fn review_partitions(&mut self) {
        self.for_each_partition(|model, _, part| model.review_partition(part));
        self.wake_stalled_moves();
    }

    /// Deposes a leader that cannot lead, and sets the timers for what the partition lacks.
    pub(super) fn review_partition(&mut self, part: &mut Partition) {
        let quorum = self.has_quorum(part);
        let holders = self.live_holders(part).count();
        if !quorum || !self.live_holders(part).any(|host| Some(host) == part.leader.as_ref()) {
            part.leader = None;
        }
        part.lags.retain_mut(|(member, lag)| {
            lag.follow(part.leader.is_some(), self.now);
            !lag.is_over(self.now) && part.peers.contains(member)
        });
        let voters = part.peers.iter().filter(|peer| self.serving_volume(peer).is_some()).count();
        let timer = |wanted: bool, set: Option<Duration>, delay| {
            wanted.then(|| set.unwrap_or(self.now + delay))
        };
        let leaderless = quorum && holders > 0 && part.leader.is_none();
        part.elect_at = timer(leaderless, part.elect_at, self.timing.part_election);
        part.refill_at = timer(quorum && holders < voters, part.refill_at, self.timing.refill);
        self.next_repair =
            [self.next_repair, part.elect_at, part.refill_at].into_iter().flatten().min();
    }

    pub(super) fn repair_due_partitions(&mut self) {
        let now = self.now;
        if self.next_repair.take_if(|at| *at <= now).is_none() {
            return;
        }
        self.for_each_partition(|model, space, part| {
            if part.refill_at.take_if(|at| *at <= now).is_some() {
                model.refill(space, part);
            }
            if part.elect_at.take_if(|at| *at <= now).is_some() {
                model.elect_any_holder(part);
            }
            model.review_partition(part);
        });
        self.expect_news();
        self.wake_stalled_moves();
    }

    pub(super) fn elect_any_holder(&mut self, part: &mut Partition) {
        // A member that is behind wins only if all are.
        let mut holders: Vec<_> = self.caught_up_members(part).cloned().collect();
        if holders.is_empty() {
            holders.extend(self.live_holders(part).cloned());
        }
        if let Some(leader) = self.rng.choice(holders) {
            part.elect(leader);
        }
    }

    fn refill(&mut self, space: SpaceId, part: &mut Partition) {
        // A majority of empty members elects one of its own, and overwrites the absent rest.
        if self.live_holders(part).next().is_none() && !part.replicas.is_empty() {
            part.replicas.clear();
            self.mark_lost(space, part);
        }
        for host in &part.peers {
            if let Some(volume) = self.serving_volume(host) {
                part.replicas.retain(|replica| replica.host != *host);
                part.replicas.push(Replica { host: host.clone(), volume: volume.clone() });
            }
        }
    }

    pub(super) fn mark_lost(&mut self, space: SpaceId, part: &mut Partition) {
        if !std::mem::replace(&mut part.lost, true) {
            self.spring(Trap::PartitionLost(space, part.id));
        }
    }

    /// Evens out the leaders of every space whose hosts have all been heard from.
    pub(super) fn balance_leaders(&mut self) {
        let mut spaces = std::mem::take(&mut self.catalogue.spaces);
        for space in spaces.values_mut() {
            let mut hosts = space.zones.iter().flat_map(|zone| self.catalogue.hosts_of(zone));
            if hosts.all(|host| self.catalogue.heartbeats.contains_key(host)) {
                self.spread_leaders(&mut space.partitions);
            }
        }
        self.catalogue.spaces = spaces;
        self.expect_news();
    }

    fn spread_leaders(&self, partitions: &mut [Partition]) {
        let mut led = BTreeMap::<Addr, usize>::new();
        for leader in partitions.iter().filter_map(|part| part.leader.clone()) {
            *led.entry(leader).or_default() += 1;
        }
        let mut improved = true;
        while std::mem::take(&mut improved) {
            for part in partitions.iter_mut() {
                let load = |host: &Addr| led.get(host).copied().unwrap_or(0);
                let lightest = self.caught_up_members(part).min_by_key(|host| load(host)).cloned();
                if let (Some(from), Some(to)) = (part.leader.clone(), lightest)
                    && load(&from) > load(&to) + 1
                {
                    *led.entry(from).or_default() -= 1;
                    *led.entry(to.clone()).or_default() += 1;
                    part.elect(to);
                    improved = true;
                }
            }
        }
    }

    /// The spaces are lifted out meanwhile, so `visit` must not look for them in the model.
    fn for_each_partition(&mut self, mut visit: impl FnMut(&mut Self, SpaceId, &mut Partition)) {
        let mut spaces = std::mem::take(&mut self.catalogue.spaces);
        for space in spaces.values_mut() {
            space.partitions.iter_mut().for_each(|part| visit(self, space.id, part));
        }
        self.catalogue.spaces = spaces;
    }

    /// Like [`Self::for_each_partition`], for one partition.
    pub(super) fn with_partition(
        &mut self,
        space: SpaceId,
        id: PartId,
        visit: impl FnOnce(&mut Self, &mut Partition),
    ) {
        let Some(mut part) = self.catalogue.partition_mut(space, id).map(std::mem::take) else {
            return;
        };
        visit(self, &mut part);
        if let Some(slot) = self.catalogue.partition_mut(space, id) {
            *slot = part;
        }
    }
}
