//! KeepMajority: who really serves, and what the loss of one more would do.

use std::collections::BTreeSet;

use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_operator::facts::Pod;
use nebula_stand_in::{Addr, PartId, Partition, SpaceId, Trap};

use super::{
    Excuse::{self, *},
    Rule::KeepMajority,
    Verdict,
};
use crate::{
    kubernetes::PodKey,
    manifest::{address, ordinal_of, storaged, whole_seconds},
    world::World,
};

/// A raft group that has no member to spare.
struct Group {
    /// `None` for metad's own.
    partition: Option<(SpaceId, PartId)>,
    /// The members that are down or behind.
    absent: Vec<Addr>,
}

impl Group {
    fn lost_with(&self, (component, ordinal): PodKey) -> Verdict {
        let group = self.partition.map_or("metad".into(), |(space, partition)| {
            format!("partition {partition} of space {space}")
        });
        KeepMajority
            .broken(format_args!("stopping {component} {ordinal} took the majority of {group}"))
    }
}

impl World {
    /// For an eviction that the operator's budgets allowed.
    pub(crate) fn judge_drain(&mut self, pod: PodKey) -> Verdict {
        if self.resource.deleting {
            return Ok(());
        }
        // No budget keeps such a pod, so that a broken one can always go.
        let is_uncovered =
            self.kubernetes.pod(pod).is_some_and(|it| !it.ready && it.caught_up.is_none());
        let mut excuses = BTreeSet::new();
        for group in self.majorities_resting_on(pod) {
            let hidden = |host| self.why_outage_is_hidden(pod.0, host, group.partition);
            let excuse = is_uncovered.then_some(NotReadyYet);
            match excuse.or_else(|| group.absent.iter().find_map(hidden)) {
                Some(excuse) => excuses.insert(excuse),
                None => return group.lost_with(pod),
            };
        }
        excuses.into_iter().for_each(|excuse| self.history.excused.count(excuse));
        Ok(())
    }

    /// For a stop that the operator causes, which nothing excuses.
    pub(super) fn keeps_majority(&self, pod: PodKey) -> Verdict {
        self.majorities_resting_on(pod).first().map_or(Ok(()), |group| group.lost_with(pod))
    }

    /// The raft groups of three or more that have a majority only with this pod.
    fn majorities_resting_on(&self, (component, ordinal): PodKey) -> Vec<Group> {
        let (target, mut groups) = (address(component, ordinal), Vec::new());
        let mut judge = |partition, members: &[Addr], has: &dyn Fn(&Addr) -> bool| {
            let serves = |host: &Addr| has(host) && self.serves(component, host);
            let absent: Vec<_> = members.iter().filter(|host| !serves(host)).cloned().collect();
            let is_bare = members.len() - absent.len() == members.len() / 2 + 1;
            if members.len() >= 3 && is_bare && members.contains(target) && serves(target) {
                groups.push(Group { partition, absent });
            }
        };
        match component {
            Graphd => {}
            Metad => {
                let metads = (0..self.voting_metads()).map(|it| address(Metad, it).clone());
                let is_level = |host: &Addr| self.nebula.caught_up_metads().any(|one| one == host);
                judge(None, &metads.collect::<Vec<_>>(), &|host| {
                    is_level(host) || self.awaits_next_leader(host)
                });
            }
            Storaged => {
                for space in self.nebula.spaces() {
                    for part in &space.partitions {
                        let is_level = |host: &Addr| self.is_caught_up(part, host);
                        judge(Some((space.id, part.id)), &part.peers, &is_level);
                    }
                }
            }
        }
        groups
    }

    /// How many metads a majority is taken from. The last of an even number counts while another
    /// lists it, unless it is leaving and down: a short stop is then the only way on.
    fn voting_metads(&self) -> u32 {
        let (count, pods) = (self.metads(), &self.kubernetes.of(Metad).pods);
        let Some(last) = count.checked_sub(1).filter(|last| last % 2 == 1) else { return count };
        let is_listed = pods.range(..last).any(|(_, pod)| pod.revision.metads > Some(last));
        let is_given_up = self.wanted(Metad) < count && !self.serves(Metad, address(Metad, last));
        if is_listed && !is_given_up { count } else { last }
    }

    /// Whether a metad has the catalogue and votes, and is behind only because this leader and it do
    /// not list each other.
    fn awaits_next_leader(&self, host: &Addr) -> bool {
        let volume =
            ordinal_of(Metad, host).and_then(|it| self.kubernetes.data_volume((Metad, it)));
        self.nebula.meta_leader().is_some()
            && self.nebula.is_running(host)
            && !self.nebula.follows_meta_leader(host)
            && volume.is_some_and(|it| self.nebula.has_catalogue(&it))
    }

    /// A member on an empty volume votes at once, so every other copy must be there.
    pub(super) fn may_rebuild(&self, ordinal: u32) -> Verdict {
        let host = storaged(ordinal);
        for space in self.nebula.spaces() {
            for part in space.partitions.iter().filter(|part| part.peers.contains(host)) {
                let is_there = |peer: &Addr| self.is_caught_up(part, peer);
                KeepMajority.demands(
                    part.peers.len() > 1 && part.peers.iter().all(|p| p == host || is_there(p)),
                    format_args!(
                        "storaged {ordinal} was rebuilt without all other copies of partition {} \
                         of `{}`",
                        part.id, space.name
                    ),
                )?;
            }
        }
        Ok(())
    }

    fn serves(&self, component: Component, host: &Addr) -> bool {
        let pod = ordinal_of(component, host).and_then(|o| self.kubernetes.pod((component, o)));
        (self.nebula.is_serving(host) || (component == Metad && self.awaits_next_leader(host)))
            && !self.nebula.is_frozen(host)
            && pod.is_none_or(|pod| !pod.terminating)
    }

    /// Why the budget cannot know that this member is down or behind, if that is so.
    fn why_outage_is_hidden(
        &self,
        component: Component,
        host: &Addr,
        partition: Option<(SpaceId, PartId)>,
    ) -> Option<Excuse> {
        let Some(ordinal) = ordinal_of(component, host) else { return Some(ForeignHost) };
        let (kubernetes, key) = (&self.kubernetes, (component, ordinal));
        let counted = |pod: &&Pod| pod.ready && pod.caught_up.is_some() && !pod.terminating;
        let pod = kubernetes.pod(key).filter(counted)?;
        let is_on_dead_node =
            kubernetes.machine_of(key).is_some_and(|it| !kubernetes.machines[it].is_up());
        let has_just_restarted = pod.running_since().is_some_and(|start| {
            pod.caught_up != Some(start.as_second())
                && start >= whole_seconds(self.operator.saw_pods_at)
        });
        // A job of the operator's own that erases a copy breaks SafeJobs.
        let was_just_erased = self.nebula.incidents().iter().any(|incident| {
            incident.at >= self.operator.saw_placement_at
                && matches!(&incident.trap, Trap::MovedStraightBack(it)
                    if Some((it.space, it.part)) == partition && it.target == *host)
        });
        [
            (is_on_dead_node, DeadNode),
            (has_just_restarted, UnseenRestart),
            (was_just_erased, UnseenErasure),
        ]
        .into_iter()
        .find_map(|(holds, excuse)| holds.then_some(excuse))
    }

    fn is_caught_up(&self, partition: &Partition, host: &Addr) -> bool {
        self.nebula.caught_up_members(partition).any(|member| member == host)
    }
}
