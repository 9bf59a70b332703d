//! OneMetad and NewVolumeFirst: members that come, go or get new volumes.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_operator::facts::SeedJobs;
use nebula_stand_in::Space;

use super::{
    Rule::{KeepMajority, NewVolumeFirst, OneMetad},
    Verdict,
};
use crate::{
    kubernetes::PodKey,
    manifest::{CLASSES, address, storaged},
    world::World,
};

impl World {
    pub(super) fn may_scale_metad(&self, replicas: u32) -> Verdict {
        let (present, is_wiped) = (self.metads(), self.history.orphaned_volumes.is_some());
        OneMetad.demands(replicas.abs_diff(present) <= 1, "two metads came or went at once")?;
        if replicas > present {
            let volume = self.kubernetes.data_volume((Metad, present));
            let is_lost = is_wiped || self.has_lost_its_volume((Metad, present));
            let has_copy = volume.is_some_and(|it| self.nebula.has_catalogue(&it));
            OneMetad.demands(
                has_copy || is_lost,
                format_args!("metad {present} was added without the catalogue"),
            )?;
            return OneMetad.demands(
                self.seed.jobs == SeedJobs::default(),
                "a metad was added while a Job has its volume",
            );
        }
        let mut clients = self.kubernetes.sandboxes.iter().filter(|(pod, _)| pod.0 != Metad);
        let client = clients.find(|(_, it)| it.template.revision.metads > Some(replicas));
        client.map_or(Ok(()), |(pod, _)| {
            OneMetad.broken(format_args!("metad {replicas} went while {pod:?} lists it"))
        })
    }

    pub(super) fn may_delete_metad_claim(&self, ordinal: u32) -> Verdict {
        let (pod, members) = ((Metad, ordinal), self.metads());
        let is_level = |other: &u32| {
            self.nebula.caught_up_metads().any(|it| it == address(Metad, *other))
                && !self.kubernetes.of(Metad).loses_claims(*other)
        };
        if ordinal >= members {
            let has_run = self
                .kubernetes
                .data_volume(pod)
                .is_some_and(|it| self.history.metad_volumes.contains(&it));
            return OneMetad.demands(
                self.kubernetes.pod(pod).is_none()
                    && (!has_run || (0..members).all(|it| is_level(&it))),
                format_args!("the claim of metad {ordinal} went before the others had all of it"),
            );
        }
        if self.kubernetes.data_volume(pod).is_none() {
            return Ok(());
        }
        let is_asked_for = self.kubernetes.pod(pod).is_some_and(|pod| pod.rebuild_requested);
        let fails_over = self.resource.manifest.auto_failover && self.has_lost_its_volume(pod);
        if !is_asked_for && !fails_over {
            self.may_replace(pod)?;
        }
        // While an even number runs, the last one may be on nobody's list.
        let core = members - u32::from(members.is_multiple_of(2));
        let others = (0..core).filter(|other| *other != ordinal).filter(is_level).count();
        KeepMajority.demands(
            others * 2 > core as usize,
            format_args!("metad {ordinal} was rebuilt without a caught-up majority of the others"),
        )
    }

    /// Whether the spec asks for what a pod's volumes cannot give.
    pub(super) fn needs_new_volumes(&self, pod: PodKey) -> bool {
        let (spec, objects) = (&self.resource.manifest, self.kubernetes.of(pod.0));
        let size = if pod.0 == Storaged { spec.gibibytes << 30 } else { 1 << 30 };
        let is_wrong_size = self.kubernetes.data_claim(pod).is_some_and(|claim| {
            claim.requested > size
                || (claim.requested < size && claim.class.as_deref() == Some("fixed"))
        });
        let mut claims = objects.claims_of(pod.1);
        is_wrong_size
            || claims.any(|(_, claim)| claim.class.as_deref() != Some(spec.class))
            || (pod.0 == Storaged && self.is_stranded(pod))
    }

    pub(super) fn is_being_replaced(&self, pod: PodKey) -> bool {
        self.resource.manifest.allow_replacement
            && (self.needs_new_volumes(pod) || self.kubernetes.of(pod.0).loses_claims(pod.1))
    }

    /// For the deletion of a claim whose member is neither lost nor annotated.
    pub(super) fn may_replace(&self, pod: PodKey) -> Verdict {
        let (spec, kubernetes) = (&self.resource.manifest, &self.kubernetes);
        let broken = |cause: &str| {
            NewVolumeFirst.broken(format_args!("{pod:?} lost a claim, although {cause}"))
        };
        let lacks_volume = |other: &u32| {
            *other != pod.1
                && (pod.0 == Metad || self.nebula.is_registered(storaged(*other)))
                && !kubernetes.of(pod.0).has_data_volume(*other)
                && !kubernetes.of(pod.0).loses_claims(pod.1)
        };
        let set = kubernetes.of(pod.0).workload.as_ref();
        if !self.is_being_replaced(pod) {
            broken("nobody asked for that")
        } else if CLASSES.iter().all(|class| class.0 != spec.class) {
            broken("the new class does not exist")
        } else if set.is_none_or(|it| it.claims != self.resource.desired.components[pod.0].claims) {
            broken("its StatefulSet would make the old one again")
        } else if pod.0 == Storaged && self.would_be_fuller_than(100, pod.1) {
            broken("its data does not fit")
        } else if (0..self.wanted(pod.0)).any(|other| lacks_volume(&other)) {
            broken("another member has no volume")
        } else {
            Ok(())
        }
    }

    /// Whether a storaged is to shrink, and its data would take more than that much of the new volume.
    pub(super) fn would_be_fuller_than(&self, percent: u64, ordinal: u32) -> bool {
        let size = self.resource.manifest.gibibytes << 30;
        self.data_on(ordinal) * 100 > size * percent
            && self.kubernetes.data_claim((Storaged, ordinal)).is_some_and(|it| it.capacity > size)
    }

    /// Whether the leaving hosts hold more than some host that stays has room for.
    pub(super) fn drain_could_fill_a_volume(&self) -> bool {
        let (wanted, claims) = (self.wanted(Storaged), &self.kubernetes.of(Storaged).claims);
        // By placement, since a copy is made again even if its host is lost.
        let placed_on = |ordinal: u32| {
            let copies = move |space: &Space| space.parts_on(storaged(ordinal)).count() as u64;
            self.nebula.spaces().map(move |space| copies(space) * space.partition_bytes)
        };
        let leaving: u64 = claims.range(wanted..).flat_map(|(it, _)| placed_on(*it)).sum();
        leaving > 0
            && (0..wanted).any(|ordinal| {
                let claim = self.kubernetes.data_claim((Storaged, ordinal));
                claim.is_some_and(|it| self.data_on(ordinal) + leaving > it.capacity)
            })
    }

    fn data_on(&self, ordinal: u32) -> u64 {
        self.nebula.spaces().map(|it| self.nebula.stored_bytes(storaged(ordinal), it)).sum()
    }

    /// Notes the volumes on which a metad runs.
    pub(crate) fn note_metad_volumes(&mut self) {
        let pods = self.kubernetes.of(Metad).pods.iter().filter(|(_, pod)| pod.ready);
        let volumes = pods.map(|(ordinal, _)| self.kubernetes.data_volume((Metad, *ordinal)));
        self.history.metad_volumes.extend(volumes.flatten());
    }

    /// The pods of metad and storaged that are wanted.
    pub(super) fn members(&self) -> impl Iterator<Item = PodKey> {
        let kept = Component::ALL.into_iter().filter(|component| *component != Graphd);
        kept.flat_map(|component| (0..self.wanted(component)).map(move |it| (component, it)))
    }
}
