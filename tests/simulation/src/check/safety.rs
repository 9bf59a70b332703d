//! The safety rules, applied to an action just before it is taken.

use std::collections::BTreeSet;

use nebula_crds::Component::{Metad, Storaged};
use nebula_operator::{
    facts::{Membership, PodState},
    plan::{Action, ClaimRef},
};
use nebula_stand_in::{JobId, JobKind, JobStatus, SpaceId, TaskResult};

use super::{Rule::*, Verdict};
use crate::{
    Reach,
    manifest::{CLUSTER_UID, HEARTBEAT, ordinal_of, storaged},
    world::{INHERITED, World},
};

impl World {
    /// With `raced`, the spec or the spaces have changed since the operator could last have looked.
    pub(crate) fn judge(&mut self, action: &Action, raced: bool) -> Verdict {
        let spec = self.resource.manifest;
        let may_not_know = self.operator.lag.is_some() && !is_destructive(action);
        // A pause must not keep a lost pod from returning, nor leave a wrong label for the budgets.
        let is_upkeep = matches!(action, Action::LiftGate { .. } | Action::MarkCaughtUp { .. });
        let is_halted = spec.paused || spec.invalid;
        Quiet.demands(!is_halted || may_not_know || is_upkeep, "it acted on a halted cluster")?;
        if self.resource.deleting && spec.reclaim {
            return self.judge_removal(action);
        }
        self.holds_still(action)?;
        self.judge_accounts(action, raced)?;
        let enough_hosts = |world: &Self| if raced { Ok(()) } else { world.enough_hosts() };
        match action {
            Action::ScaleWorkload { component: Storaged, replicas, .. } => {
                let set = self.kubernetes.of(Storaged).workload.as_ref();
                let mut going = *replicas..set.map_or(0, |set| set.replicas);
                if !going.is_empty() {
                    enough_hosts(self)?;
                }
                going.try_for_each(|ordinal| self.is_drained(ordinal, "scaled away"))
            }
            Action::CreateWorkload { component: Storaged, replicas, .. } => {
                let claims = self.kubernetes.of(Storaged).claims.range(*replicas..);
                let mut holders = claims.map(|(o, _)| *o).filter(|o| self.placed_on(*o) > 0);
                holders.try_for_each(|ordinal| self.is_drained(ordinal, "left without a pod"))
            }
            Action::CreateWorkload { component: Metad, .. } => SameCatalogue.demands(
                !self.metads_would_be_outvoted(),
                "a majority of metads was started on empty volumes",
            ),
            Action::DeleteWorkload { component, .. } => {
                let deleted = format_args!("the {component} StatefulSet was deleted");
                DrainFirst.demands(spec.suspend, deleted)?;
                self.may_suspend(*component)
            }
            Action::ScaleWorkload { component: Metad, replicas, .. } => {
                self.note_metad_volumes();
                self.may_scale_metad(*replicas)
            }
            Action::DeleteClaim { claim, .. } if claim.component == Metad => {
                self.may_delete_metad_claim(claim.ordinal)
            }
            Action::DeleteClaim { claim, .. } if self.has_no_volume(claim) => Ok(()),
            Action::DeleteClaim { claim, .. } => self.may_delete_claim(claim.ordinal, raced),
            Action::DeleteObject { key, .. } => {
                let object = self.kubernetes.objects.others.get(key);
                let is_ours = object.is_none_or(|one| one.owner.as_deref() == Some(CLUSTER_UID));
                OnlyOurs.demands(is_ours, format_args!("someone else's {key:?} was deleted"))
            }
            Action::RegisterHost { ordinal, .. } => self.may_register(*ordinal),
            Action::DropHost { ordinal, .. } => {
                enough_hosts(self)?;
                self.may_drop(*ordinal, raced)
            }
            Action::AddZoneToSpace { .. } => self.no_job_is_queued("a zone was added"),
            Action::MoveData { space, emptying, .. } => {
                if emptying.range(self.wanted(Storaged)..).next().is_some() {
                    enough_hosts(self)?;
                }
                self.may_start_job(space.id, None)
            }
            Action::RecoverJob { space, job, .. } => self.may_start_job(space.id, Some(*job)),
            Action::DeletePod { pod, .. } | Action::EvictPod { pod, .. } => {
                let pod = (pod.component, pod.ordinal);
                self.keeps_deleted_claim(pod)?;
                self.can_return(pod)?;
                self.keeps_majority(pod)
            }
            _ => Ok(()),
        }
    }

    /// Everything of a deleted cluster may go, but for the claims of an earlier one.
    fn judge_removal(&self, action: &Action) -> Verdict {
        let is_inherited =
            matches!(action, Action::DeleteClaim { claim, .. } if claim.ordinal == INHERITED);
        OnlyOurs.demands(!is_inherited, "an earlier cluster's claim was deleted with this cluster")
    }

    fn is_drained(&self, ordinal: u32, fate: &str) -> Verdict {
        self.is_of_this_catalogue(ordinal, fate)?;
        let host = storaged(ordinal);
        let fault = if self.placed_on(ordinal) > 0 {
            "holds partitions"
        } else if self.nebula.is_registered(host) {
            "is registered"
        } else if self.nebula.pending_moves().iter().any(|one| one.target == *host) {
            "is the target of a move"
        } else {
            return Ok(());
        };
        DrainFirst.broken(format_args!("storaged {ordinal} was {fate} while it {fault}"))
    }

    fn is_of_this_catalogue(&self, ordinal: u32, fate: &str) -> Verdict {
        let volume = self.kubernetes.data_volume((Storaged, ordinal));
        let orphans = self.history.orphaned_volumes.as_ref().zip(volume);
        SameCatalogue.demands(
            orphans.is_none_or(|(orphans, volume)| !orphans.contains(&volume)),
            format_args!("storaged {ordinal} was {fate} with the data of a lost catalogue"),
        )
    }

    fn may_delete_claim(&self, ordinal: u32, raced: bool) -> Verdict {
        OnlyOurs.demands(ordinal != INHERITED, "an earlier cluster's claim was deleted")?;
        let (spec, pod) = (&self.resource.manifest, (Storaged, ordinal));
        let is_asked_for = self.kubernetes.pod(pod).is_some_and(|pod| pod.rebuild_requested);
        if is_asked_for || (spec.auto_failover && self.has_lost_its_volume(pod)) {
            self.is_of_this_catalogue(ordinal, "rebuilt")?;
            return self.may_rebuild(ordinal);
        }
        let is_member =
            ordinal < self.wanted(Storaged) && self.nebula.is_registered(storaged(ordinal));
        if is_member && spec.allow_replacement {
            self.is_of_this_catalogue(ordinal, "replaced")?;
            return self.may_replace(pod).and(self.may_rebuild(ordinal));
        }
        let is_retained = spec.retain && ordinal >= self.wanted(Storaged) && !raced;
        DrainFirst.demands(!is_retained, "a claim was deleted although the policy is Retain")?;
        self.is_drained(ordinal, "deprived of a claim")
    }

    fn has_no_volume(&self, claim: &ClaimRef) -> bool {
        let mut claims = self.kubernetes.of(claim.component).claims_of(claim.ordinal);
        claims.any(|(name, it)| *name == claim.template && it.volume.is_none())
    }

    pub(super) fn has_lost_its_volume(&self, pod: crate::kubernetes::PodKey) -> bool {
        let kubernetes = &self.kubernetes;
        let volumes = kubernetes.of(pod.0).claims_of(pod.1).filter_map(|(_, c)| c.volume.as_ref());
        let mut machines = volumes.map(|volume| &kubernetes.machines[kubernetes.volumes[volume]]);
        kubernetes.reach == Reach::Node && machines.any(|machine| machine.gone)
    }

    fn may_register(&mut self, ordinal: u32) -> Verdict {
        self.is_of_this_catalogue(ordinal, "registered")?;
        self.no_job_is_queued("a host was registered")?;
        if self.history.dropped.contains(&ordinal) && !self.nebula.is_registered(storaged(ordinal))
        {
            self.history.registered_again_at.insert(ordinal, self.now);
        }
        let pod = self.kubernetes.pod((Storaged, ordinal));
        let runs = pod.is_some_and(|pod| matches!(pod.state, PodState::Running { .. }));
        RegisterRunning.demands(
            runs || self.placed_on(ordinal) > 0,
            format_args!("storaged {ordinal} was registered while its container does not run"),
        )
    }

    fn may_drop(&mut self, ordinal: u32, raced: bool) -> Verdict {
        self.history.dropped.insert(ordinal);
        self.no_job_is_queued("a host was dropped")?;
        let is_target = self.nebula.pending_moves().iter().any(|m| m.target == *storaged(ordinal));
        DrainFirst.demands(!is_target, format_args!("storaged {ordinal} was dropped mid-move"))?;
        let stays = ordinal < self.wanted(Storaged) && !raced;
        DrainFirst.demands(!stays, format_args!("storaged {ordinal} was dropped, yet it stays"))?;
        let mark = self.kubernetes.data_claim((Storaged, ordinal)).and_then(|c| c.membership);
        SameCatalogue.demands(
            mark != Some(Membership::Joined),
            format_args!("storaged {ordinal} was dropped with its claim marked as joined"),
        )
    }

    fn enough_hosts(&self) -> Verdict {
        self.shortage().map_or(Ok(()), |shortage| {
            EnoughHosts.broken(format_args!("a scale-in went on although {shortage}"))
        })
    }

    /// Why the hosts that stay cannot take the data of those that leave.
    pub(super) fn shortage(&self) -> Option<String> {
        let leaves = |host| ordinal_of(Storaged, host).is_some_and(|o| o >= self.wanted(Storaged));
        self.nebula.spaces().find_map(|space| {
            let (mut live, mut vacated) = (BTreeSet::new(), BTreeSet::new());
            for host in self.nebula.hosts().filter(|h| space.zones.iter().any(|z| z == h.zone)) {
                if !leaves(host.addr) {
                    live.extend(host.online.then_some(host.zone));
                } else if space.parts_on(host.addr).next().is_some() {
                    vacated.insert(host.zone);
                }
            }
            let name = &space.name;
            if !vacated.is_empty() && live.len() < space.replica_factor {
                return Some(format!("`{name}` would have {} live hosts or zones", live.len()));
            }
            let mut emptied = vacated.difference(&live).filter(|z| !z.starts_with("default_zone_"));
            emptied.next().map(|zone| format!("zone {zone} of `{name}` would be empty"))
        })
    }

    fn no_job_is_queued(&self, change: &str) -> Verdict {
        let queued = self.nebula.jobs().find(|job| {
            job.kind == JobKind::ZoneBalance
                && job.status == JobStatus::Queue
                && job.tasks.is_empty()
                && !job.paras.iter().any(|host| host.contains(".invalid"))
                && self.nebula.jobs_in_flight(job.space).any(|id| id == job.id)
        });
        queued.map_or(Ok(()), |job| {
            SafeJobs.broken(format_args!("{change} while job {} waited for its plan", job.id))
        })
    }

    fn may_start_job(&self, space: SpaceId, recovered: Option<JobId>) -> Verdict {
        if let Some(job) = self.nebula.jobs_in_flight(space).find(|id| Some(*id) != recovered) {
            return SafeJobs
                .broken(format_args!("a data job was sent while job {job} is in flight"));
        }
        let tasks = self.nebula.jobs().filter(|job| job.space == space).flat_map(|job| &job.tasks);
        let moved = tasks.filter(|task| task.result == TaskResult::Succeeded);
        let registered = self.history.registered_again_at.iter().filter(|(ordinal, _)| {
            let mut zone = self.nebula.hosts().filter(|host| host.addr == storaged(**ordinal));
            let zones = self.nebula.space(space).map_or(&[][..], |space| &space.zones);
            zone.any(|host| zones.iter().any(|zone| zone == host.zone))
        });
        let last = moved.filter_map(|task| task.stopped).chain(registered.map(|(_, at)| *at)).max();
        let pause = last.map(|last| self.now - last).filter(|pause| *pause < HEARTBEAT * 3);
        pause.map_or(Ok(()), |pause| {
            SafeJobs.broken(format_args!("a data job came {pause:?} after a move or a rejoin"))
        })
    }
}

fn is_destructive(action: &Action) -> bool {
    matches!(
        action,
        Action::ScaleWorkload { .. }
            | Action::DeleteWorkload { .. }
            | Action::OrphanWorkload { .. }
            | Action::DeleteClaim { .. }
            | Action::DeletePod { .. }
            | Action::EvictPod { .. }
            | Action::DropHost { .. }
            | Action::MoveData { .. }
    )
}
