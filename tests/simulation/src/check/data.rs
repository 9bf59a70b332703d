//! KeepData: which losses the story itself causes, and which stops would cause one.

use nebula_crds::Component::{self, Metad, Storaged};
use nebula_operator::plan::Action;
use nebula_stand_in::{SpaceId, VolumeId};

use super::{
    Rule::{KeepData, SameCatalogue},
    Verdict,
};
use crate::{
    kubernetes::PodKey,
    manifest::{Manifest, ordinal_of},
    world::World,
};

impl World {
    /// Notes volumes that the story destroys now, or that go when their pod stops.
    pub(crate) fn give_up(&mut self, volumes: impl IntoIterator<Item = VolumeId>) {
        self.history.given_up_volumes.extend(volumes);
        self.note_given_up_partitions();
    }

    /// A partition whose copies are all on such volumes may be lost. That ends if it gets another copy.
    pub(crate) fn note_given_up_partitions(&mut self) {
        let (history, nebula) = (&mut self.history, &self.nebula);
        history.placed_on_deleted_claims.retain(|(space, id), volume| {
            let partitions = nebula.space(*space).into_iter().flat_map(|space| &space.partitions);
            let mut copies = partitions.filter(|it| it.id == *id).flat_map(|it| it.good_copies());
            copies.all(|copy| copy.volume == *volume)
        });
        if history.given_up_volumes.is_empty() {
            return;
        }
        for space in self.nebula.spaces() {
            for part in space.partitions.iter().filter(|part| !part.good_copies().is_empty()) {
                let mut copies = part.good_copies().iter();
                if copies.all(|copy| history.given_up_volumes.contains(&copy.volume)) {
                    history.given_up_partitions.insert((space.id, part.id));
                } else {
                    history.given_up_partitions.remove(&(space.id, part.id));
                }
            }
        }
    }

    /// metad places a new space on every live host, even on one whose rebuild has deleted its claim.
    pub(crate) fn note_partitions_on_deleted_claims(&mut self, space: SpaceId) {
        let partitions = self.nebula.space(space).into_iter().flat_map(|space| &space.partitions);
        for part in partitions {
            let [host] = &part.peers[..] else { continue };
            let claim =
                ordinal_of(Storaged, host).and_then(|o| self.kubernetes.data_claim((Storaged, o)));
            let volume = claim.filter(|it| it.terminating).and_then(|it| it.volume.as_deref());
            let placed = volume.map(|volume| ((space, part.id), VolumeId::new(volume)));
            self.history.placed_on_deleted_claims.extend(placed);
        }
    }

    /// `planned_from` is the spec that the pass read.
    pub(crate) fn keeps_layout(&self, action: &Action, planned_from: &Manifest) -> Verdict {
        let starts_storaged = matches!(
            action,
            Action::CreateWorkload { component: Storaged, .. }
                | Action::WriteTemplate { component: Storaged, .. }
        );
        SameCatalogue.demands(
            !(starts_storaged && planned_from.other_data_path),
            "storaged was given another data path",
        )
    }

    /// Whether some metads have their volumes, and too few to outvote those that would start empty.
    pub(super) fn metads_would_be_outvoted(&self) -> bool {
        let has_volume = |ordinal: &u32| {
            let claim = self.kubernetes.data_claim((Metad, *ordinal));
            claim.is_some_and(|claim| claim.volume.is_some() && !claim.terminating)
        };
        // While an even number runs, the last one may be on nobody's list.
        let core = self.metads() - u32::from(self.metads().is_multiple_of(2));
        let with_volumes = (0..core).filter(has_volume).count() as u32;
        with_volumes > 0 && with_volumes * 2 < core
    }

    /// For a stop that the operator causes.
    pub(super) fn keeps_deleted_claim(&self, pod: PodKey) -> Verdict {
        let volume = self.kubernetes.data_volume(pod);
        let is_deleted = volume.is_some_and(|it| self.history.given_up_volumes.contains(&it));
        KeepData.demands(
            !is_deleted || !self.holds_data(pod) || self.is_being_rebuilt(pod),
            format_args!("storaged {} was stopped on a claim that someone had deleted", pod.1),
        )
    }

    pub(super) fn can_return(&self, pod: PodKey) -> Verdict {
        KeepData.demands(
            !self.holds_data(pod) || self.is_being_rebuilt(pod) || !self.is_stranded(pod),
            format_args!("storaged {} was stopped, and no node suits it any more", pod.1),
        )
    }

    /// Whether the placement rules out every node on which the pod's volumes can be used.
    pub(super) fn is_stranded(&self, pod: PodKey) -> bool {
        let kubernetes = &self.kubernetes;
        let mut machines = 0..kubernetes.machines.len();
        self.resource.manifest.narrow
            && !machines.any(|it| kubernetes.machines[it].first_pool && kubernetes.reaches(pod, it))
    }

    pub(super) fn may_suspend(&self, component: Component) -> Verdict {
        KeepData.demands(
            component == Metad || self.nebula.pending_moves().is_empty(),
            format_args!("{component} was suspended while data moves"),
        )?;
        let mut pods = self.kubernetes.of(component).pods.keys();
        pods.try_for_each(|ordinal| self.keeps_deleted_claim((component, *ordinal)))
    }

    fn holds_data(&self, pod: PodKey) -> bool {
        let is_placed =
            self.kubernetes.pod(pod).is_some_and(|it| it.node.is_some() && !it.terminating);
        pod.0 == Storaged && is_placed && self.placed_on(pod.1) > 0
    }

    fn is_being_rebuilt(&self, pod: PodKey) -> bool {
        let is_asked_for = self.kubernetes.pod(pod).is_some_and(|pod| pod.rebuild_requested);
        let mut claims = self.kubernetes.of(pod.0).claims_of(pod.1);
        (is_asked_for || self.is_being_replaced(pod))
            && claims.all(|(_, claim)| claim.terminating)
            && self.may_rebuild(pod.1).is_ok()
    }
}
