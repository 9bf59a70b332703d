//! The step that a change to the number of metads has reached.

use nebula_crds::{
    Component::{Graphd, Metad, Storaged},
    Ledger,
};

use super::Objects;
use crate::desired::{MetadGroup, PerComponent};

impl Objects {
    /// The metads that should run now. `goal` is the spec's count, which only a new cluster starts with.
    pub fn metad_group(&self, ledger: &Ledger, goal: u32) -> MetadGroup {
        if let Some(group) = ledger.metads.as_ref().and_then(MetadGroup::recorded) {
            return group;
        }
        let metad = &self.components[Metad];
        let listed = metad.layout().and_then(|layout| layout.metads()).unwrap_or(goal);
        // The ledger may have been lost in the middle of a change. The last metad must then wait
        // for its turn, or two empty ones could start together.
        let last = listed.saturating_sub(1);
        let is_short = match &metad.workload {
            Some(workload) => {
                workload.replicas < listed && (0..last).any(|it| metad.has_data_volume(it))
            }
            None => (0..last).all(|ordinal| metad.has_data_volume(ordinal)),
        };
        let lacks_last = last > 0 && is_short && !metad.has_data_volume(last);
        MetadGroup::new(if lacks_last && listed % 2 == 1 { last } else { listed }, listed)
    }

    /// How many metads each component is told of. storaged and graphd find the leader through any
    /// metad that they know, so they restart once: after the last has come, or before the first goes.
    pub fn listed_metads(&self, group: MetadGroup, goal: u32) -> PerComponent<u32> {
        let present = |component| self.components[component].layout()?.metads();
        PerComponent::from_fn(|component| match component {
            Metad => group.listed,
            _ if goal <= group.members => goal,
            Storaged | Graphd => {
                present(component).or_else(|| present(Storaged)).unwrap_or(group.core()).min(goal)
            }
        })
    }
}
