//! Decides whose fault each trap is that the NebulaGraph model saw sprung.

use nebula_stand_in::Trap;

use super::{Rule::*, Verdict};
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
                Trap::PartitionLost(space, _) => {
                    let came_too_late = history.spaces_on_doomed_volumes.contains(space);
                    (DrainFirst, history.data_was_destroyed || came_too_late)
                }
                Trap::VolumeErased(..) => (SameCatalogue, false),
                Trap::CatalogueReplaced => (SameCatalogue, history.orphaned_volumes.is_some()),
            };
            rule.demands(is_excused, format_args!("it sprang the trap {trap:?}"))?;
            self.history.data_was_destroyed |=
                matches!(trap, Trap::MovedStraightBack(_) | Trap::PartitionLost(..));
        }
        Ok(())
    }
}
