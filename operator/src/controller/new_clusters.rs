//! Counts the clusters that are being created, so that a whole fleet of them costs less CPU.
//!
//! Kubernetes takes minutes to start that many pods, so an operator that answers each event at once
//! makes no cluster Ready sooner.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use nebula_crds::NebulaClusterStatus;

/// Up to this many are treated as if each were alone.
pub(super) const FEW: u32 = 20;
/// With more, every event and answer may wait this long, those of other clusters too.
const BATCH_DELAY: Duration = Duration::from_millis(50);

static COUNT: AtomicU32 = AtomicU32::new(0);

/// One cluster's part in the count. It ends when this is dropped, as when the cluster is deleted.
#[derive(Default)]
pub(super) struct Counted(bool);

impl Counted {
    /// Returns how many clusters are being created if this is one of them, and otherwise 0. One that
    /// waits for a person is not, so it slows nothing for long.
    pub(super) fn update(&mut self, status: &NebulaClusterStatus) -> u32 {
        let has_served = status.storaged.component.version.is_some();
        self.set(!has_served && status.is("Progressing") && !status.is("Degraded"));
        if self.0 { COUNT.load(Relaxed) } else { 0 }
    }

    fn set(&mut self, is_new: bool) {
        match (std::mem::replace(&mut self.0, is_new), is_new) {
            (false, true) => drop(COUNT.fetch_add(1, Relaxed)),
            (true, false) => drop(COUNT.fetch_sub(1, Relaxed)),
            _ => {}
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.set(false);
    }
}

/// The runtime calls this when it has nothing to do. Waking for each event costs more than handling
/// it, because other processes have emptied the processor's caches meanwhile.
pub fn let_events_gather() {
    if COUNT.load(Relaxed) > FEW {
        std::thread::sleep(BATCH_DELAY);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(true_conditions: &[&str], version: Option<&str>) -> NebulaClusterStatus {
        let condition = |kind| {
            let time = "2026-01-02T03:04:05Z";
            json!({ "type": kind, "status": "True", "reason": "", "message": "", "lastTransitionTime": time })
        };
        let conditions: Vec<_> = true_conditions.iter().map(condition).collect();
        let status = json!({ "conditions": conditions, "storaged": { "version": version } });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_cluster_counts_until_it_serves_waits_for_a_person_or_is_deleted() {
        let new = status(&["Progressing"], None);
        let mut all = [(); 5].map(|()| Counted::default());
        assert_eq!(all.each_mut().map(|it| it.update(&new)), [1, 2, 3, 4, 5]);

        let [mut watched, mut serving, mut stuck, mut suspended, deleted] = all;
        assert_eq!(serving.update(&status(&["Progressing"], Some("v3.8.0"))), 0);
        assert_eq!(stuck.update(&status(&["Progressing", "Degraded"], None)), 0);
        assert_eq!(suspended.update(&status(&[], None)), 0);
        drop(deleted);
        assert_eq!(watched.update(&new), 1);
    }
}
