//! Writes the part of an edit that needs no catalogue, before the catalogue is read.

use super::Session;
use crate::{
    desired::Desired,
    facts::Needs,
    pass::World,
    plan::{Action, plan},
};

/// Whether a write follows from the spec alone. The others may depend on what metad holds.
fn is_plain(action: &Action) -> bool {
    matches!(
        action,
        Action::WriteObject { .. } | Action::RelabelPod { .. } | Action::RelabelClaim { .. }
    )
}

impl Session {
    /// Plans as if metad did not answer, so a pause or a refusal holds as in any pass. Failures are
    /// left to the pass that follows, which meets them again and reports them.
    pub async fn write_plain_edits(&self, mut note: impl FnMut(&Desired, &Action)) {
        let generation = self.cached_cluster().ok().and_then(|it| it.metadata.generation);
        {
            let mut memory = self.memory();
            let is_edited = memory.prepared.as_ref().is_some_and(|it| it.generation != generation);
            // After a failed read, the pass itself does not wait for metad.
            if !is_edited || memory.meta_error.is_some() {
                return;
            }
            memory.catalogue = Some(Err("it is not read yet".into()));
        }
        let observed = self.observe(&Needs::new()).await;
        self.end_pass();
        let Ok((desired, seen)) = observed else { return };
        for step in plan(&desired, &seen).steps {
            if let [action] = step.as_slice()
                && is_plain(action)
                && self.execute(&desired, &seen, action).await.is_ok()
            {
                note(&desired, action);
            }
        }
    }
}
