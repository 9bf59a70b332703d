//! KeepMajority: who really serves, and what the loss of one more would do.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_operator::plan::Action;
use nebula_stand_in::{Addr, Partition, SpaceId, Trap};

use super::{Rule::KeepMajority, Verdict};
use crate::{
    kubernetes::PodKey,
    manifest::{address, ordinal_of, storaged},
    world::World,
};

impl World {
    /// For an eviction that a budget of the operator allowed, or that came while it had none.
    pub(crate) fn judge_drain(&mut self, pod: PodKey) -> Verdict {
        // No budget covers a container that has yet to be seen caught up, so that a broken one can go.
        let present = self
            .kubernetes
            .pod(pod)
            .map(|pod| (&pod.identity.uid, pod.running_since().map(|at| at.as_second())));
        let was_covered = self.operator.actions.iter().any(|action| {
            matches!(action, Action::MarkCaughtUp { pod, since } if Some((&pod.identity.uid, *since)) == present)
        });
        if was_covered {
            self.keeps_majority(pod, true)?;
        }
        let takes_majority = self.keeps_majority(pod, false).is_err();
        let excused = &mut self.history.excused;
        *match was_covered {
            true => &mut excused.evictions_beside_a_hidden_outage,
            false => &mut excused.evictions_before_the_label,
        } += u64::from(takes_majority);
        Ok(())
    }

    /// With `by_budget`, members count whose death nothing in Kubernetes can show yet.
    pub(super) fn keeps_majority(&self, (component, ordinal): PodKey, by_budget: bool) -> Verdict {
        let target = address(component, ordinal);
        let judge = |group: &dyn std::fmt::Display,
                     members: &[Addr],
                     has: &dyn Fn(&Addr) -> bool| {
            let serves = |host: &Addr| has(host) && self.serves(component, host);
            let counts = |host: &&Addr| serves(host) || (by_budget && self.hides(component, host));
            let (before, majority) = (members.iter().filter(counts).count(), members.len() / 2 + 1);
            KeepMajority.demands(
                members.len() < 3
                    || !members.contains(target)
                    || !serves(target)
                    || before != majority,
                format_args!("stopping {component} {ordinal} took the majority of {group}"),
            )
        };
        match component {
            Graphd => Ok(()),
            Metad => {
                let metads = (0..self.wanted(Metad)).map(|ordinal| address(Metad, ordinal).clone());
                let is_level = |host: &Addr| self.nebula.caught_up_metads().any(|one| one == host);
                judge(&"metad", &metads.collect::<Vec<_>>(), &is_level)
            }
            Storaged => self.nebula.spaces().try_for_each(|space| {
                space.partitions.iter().try_for_each(|part| {
                    let group = format_args!("partition {} of `{}`", part.id, space.name);
                    judge(&group, &part.peers, &|host| {
                        self.is_caught_up(part, host)
                            || (by_budget && self.was_sent_back(space.id, part, host))
                    })
                })
            }),
        }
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
        self.nebula.is_serving(host)
            && !self.nebula.is_frozen(host)
            && pod.is_none_or(|pod| !pod.terminating)
    }

    /// Whether it has no pod to be seen, or its pod looks sound and is not: on a dead node, or with
    /// a label from before a restart that the operator is in no state to remove.
    fn hides(&self, component: Component, host: &Addr) -> bool {
        let Some(ordinal) = ordinal_of(component, host) else { return true };
        let (kubernetes, key) = (&self.kubernetes, (component, ordinal));
        let Some(pod) = kubernetes.pod(key).filter(|pod| pod.ready && !pod.terminating) else {
            return false;
        };
        let (spec, start) = (&self.resource.manifest, pod.running_since().map(|at| at.as_second()));
        let is_idle = spec.paused || spec.suspend || self.operator.down_until >= self.now;
        (is_idle && pod.caught_up.is_some() && pod.caught_up != start)
            || kubernetes.machine_of(key).is_some_and(|index| !kubernetes.machines[index].is_up())
    }

    /// Whether a job erased that copy under a running pod, which keeps its label. A job of the
    /// operator's own that does so breaks SafeJobs.
    fn was_sent_back(&self, space: SpaceId, partition: &Partition, host: &Addr) -> bool {
        self.nebula.incidents().iter().any(|incident| {
            matches!(&incident.trap, Trap::MovedStraightBack(it)
                if (it.space, it.part, &it.target) == (space, partition.id, host))
        })
    }

    fn is_caught_up(&self, partition: &Partition, host: &Addr) -> bool {
        self.nebula.caught_up_members(partition).any(|member| member == host)
    }
}
