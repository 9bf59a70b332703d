//! KeepData: which losses the story itself causes, and which stops would cause one.

use nebula_crds::Component::{self, Metad, Storaged};
use nebula_stand_in::VolumeId;

use super::{Rule::KeepData, Verdict};
use crate::{kubernetes::PodKey, world::World};

impl World {
    /// Notes volumes that the story destroys now, or that go when their pod stops.
    pub(crate) fn give_up(&mut self, volumes: impl IntoIterator<Item = VolumeId>) {
        self.history.given_up_volumes.extend(volumes);
        self.note_given_up_partitions();
    }

    /// A partition whose copies are all on such volumes may be lost. That ends if it gets another copy.
    pub(crate) fn note_given_up_partitions(&mut self) {
        let history = &mut self.history;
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
        is_asked_for
            && claims.all(|(_, claim)| claim.terminating)
            && self.may_rebuild(pod.1).is_ok()
    }
}
