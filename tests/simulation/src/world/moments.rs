//! Tells when an operation has come to a certain point.

use nebula_crds::Component::{self, Metad, Storaged};
use nebula_operator::{
    backup::Stage,
    facts::{Pod, PodState},
};
use nebula_stand_in::JobStatus;

use super::{INHERITED, World};
use crate::{Moment, manifest::storaged};

impl World {
    pub(crate) fn is_at(&self, moment: Moment) -> bool {
        let (nebula, storage) = (&self.nebula, self.kubernetes.of(Storaged));
        let mut leaving = self.wanted(Storaged)..INHERITED;
        let any_pod = |test: fn(&Pod) -> bool| {
            Component::ALL
                .iter()
                .flat_map(|c| self.kubernetes.of(*c).pods.values())
                .any(|pod| test(pod))
        };
        match moment {
            Moment::JobQueued => {
                nebula.jobs().any(|job| job.kind.moves_data() && job.status == JobStatus::Queue)
            }
            Moment::DataMoves => !nebula.pending_moves().is_empty(),
            Moment::Drained => {
                leaving.any(|o| nebula.is_registered(storaged(o)) && self.placed_on(o) == 0)
            }
            Moment::Dropped => {
                leaving.any(|o| storage.pods.contains_key(&o) && !nebula.is_registered(storaged(o)))
            }
            Moment::PodGone => {
                leaving.any(|o| storage.claims.contains_key(&o) && !storage.pods.contains_key(&o))
            }
            Moment::ClaimGoing => storage.claims.values().flatten().any(|(_, c)| c.terminating),
            Moment::PodStopping => any_pod(|pod| pod.terminating),
            Moment::Unschedulable => any_pod(|pod| matches!(pod.state, PodState::Unschedulable(_))),
            Moment::Joining => (storage.pods.values())
                .any(|pod| !pod.ready && matches!(pod.state, PodState::Running { .. })),
            Moment::Suspended => {
                let mut findings = self.resource.status.findings.iter();
                findings.any(|it| it.reason == "Suspended") && self.kubernetes.sandboxes.is_empty()
            }
            Moment::Seeding => self.seed.jobs.receiver.is_some(),
            Moment::ExtraMetad => self.metads().is_multiple_of(2) && self.metads() > 0,
            Moment::TwoLists => {
                let lists =
                    || self.kubernetes.of(Metad).pods.range(..self.metads().saturating_sub(1));
                lists().any(|(_, one)| {
                    lists().any(|(_, it)| it.revision.metads != one.revision.metads)
                })
            }
            Moment::WritesBlocked => !nebula.blocked_hosts().is_empty(),
            Moment::Uploading => {
                self.backups.objects.iter().any(|it| it.ledger.stage == Stage::Uploading)
            }
            Moment::BackupEnded => {
                self.backups.objects.iter().all(|it| it.ledger.stage == Stage::Done)
            }
            Moment::Ready => self.status_is("Ready"),
            Moment::Degraded => self.status_is("Degraded"),
        }
    }

    fn status_is(&self, condition: &str) -> bool {
        let status = &self.resource.status;
        status.observed_generation == self.resource.generation && status.is(condition)
    }

    /// The copies that metad has placed on a storaged, over all spaces.
    pub(crate) fn placed_on(&self, ordinal: u32) -> usize {
        self.nebula.spaces().map(|space| space.parts_on(storaged(ordinal)).count()).sum()
    }
}
