//! Decides whose fault each trap is that the NebulaGraph model saw sprung.

use nebula_stand_in::Trap;

use super::{Excuse, Rule::*, Verdict};
use crate::world::World;

impl World {
    pub(crate) fn judge_incidents(&mut self) -> Verdict {
        while let Some(incident) = self.nebula.incidents().get(self.history.incidents_judged) {
            self.history.incidents_judged += 1;
            let (trap, history) = (&incident.trap, &self.history);
            self.note(|| format!("trap: {trap:?}"));
            let (rule, is_excused) = match trap {
                Trap::PlannerSpun(_, job) => (SafeJobs, history.foreign_jobs.contains(job)),
                Trap::StoppedTooEarly(..) | Trap::MalformedHost(..) => (SafeJobs, false),
                Trap::MovedStraightBack(movement) => {
                    let mut jobs = self.nebula.jobs().rev();
                    let job = jobs.find(|job| job.tasks.iter().any(|t| t.movement == *movement));
                    (SafeJobs, job.is_some_and(|job| history.foreign_jobs.contains(&job.id)))
                }
                Trap::LandedOnUnregisteredHost(_) => (DrainFirst, false),
                Trap::PartitionLost(space, part) => {
                    let is_given_up = history.given_up_partitions.contains(&(*space, *part));
                    let is_new = history.placed_on_deleted_claims.contains_key(&(*space, *part));
                    (DrainFirst, is_given_up || is_new || self.resource.deleting)
                }
                Trap::VolumeErased(..) => (SameCatalogue, false),
                Trap::TwoMetaLeaders => (OneMetad, false),
                Trap::TextIndexesLost => (SameCatalogue, false),
                Trap::CatalogueReplaced => (SameCatalogue, history.orphaned_volumes.is_some()),
            };
            rule.demands(is_excused, format_args!("it sprang the trap {trap:?}"))?;
            let history = &mut self.history;
            match trap {
                // The loss of a last copy is the very next incident.
                Trap::MovedStraightBack(it) => {
                    let next = self.nebula.incidents().get(history.incidents_judged);
                    if next.is_some_and(|next| next.trap == Trap::PartitionLost(it.space, it.part))
                    {
                        history.given_up_partitions.insert((it.space, it.part));
                    }
                }
                Trap::PartitionLost(space, part)
                    if !history.given_up_partitions.contains(&(*space, *part))
                        && !self.resource.deleting =>
                {
                    history.excused.count(Excuse::PartitionOnDeletedClaim);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
