//! Polls a cluster that has nothing to do, in place of a pass.
//!
//! Watches report what changes in Kubernetes. A poll repeats the other reads of the last pass, with
//! digests in place of the catalogue. While all of them give the same, so would the planner.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use nebula_crds::Component;
use nebula_meta_client::proto::{DigestsRequest, JobState};

use super::{Session, kept_readings::Flags, session::Prepared};
use crate::{
    desired::Desired,
    facts::{AccountFacts, Need, Objects},
    pass::Outcome,
    plan::Reason,
};

/// Jobs can only be listed by space, and each listing is a write to metad's raft log. So with more
/// spaces than this, they take turns. A job in another space shows once it moves a leader or a copy.
const SPACES_IN_A_POLL: usize = 4;
/// After this a pass runs, so that a metad that hangs is in status no later than without polls.
const POLL_DEADLINE: Duration = Duration::from_secs(2);
/// A whole pass runs at least this often, for what polls do not see, such as zones that were edited
/// by hand.
const LONGEST: Duration = Duration::from_mins(10);

/// What the last pass read that no watch covers.
pub struct Settled {
    desired: Arc<Desired>,
    prepared: Prepared,
    objects: Arc<Objects>,
    hosts: u64,
    /// Each space's id and the digest of its jobs, in the order of their next turns.
    jobs: VecDeque<(i32, u64)>,
    flags: Option<BTreeMap<(Component, u32), Flags>>,
    accounts: Option<AccountFacts>,
    /// Whether time alone would change the plan before the next whole pass.
    awaits_timer: bool,
}

impl Settled {
    /// For how long polls may stand in for passes. If the planner is timing something, passes grow
    /// rarer as the cluster stays the same, so a wait that began with the last change ends at most
    /// twice as late.
    pub fn until_whole_pass(&self, unchanged_for: Duration) -> Duration {
        if self.awaits_timer { unchanged_for.min(LONGEST) } else { LONGEST }
    }
}

impl Session {
    /// `None` if the pass left anything to do or to wait for, or read something that no poll repeats.
    pub fn settled(&self, outcome: Outcome) -> Option<Settled> {
        let Outcome { desired, seen, plan, status, .. } = &outcome;
        let is_covered = |need: &Need| {
            // The last two are kept for as long as the objects and the spec stay the same.
            matches!(need, Need::Flags | Need::Accounts | Need::Volumes | Need::UnknownFlags)
        };
        let mut jobs = seen.meta.as_ref().ok()?.spaces.iter().flat_map(|space| &space.jobs);
        let is_settled = status.is("Ready")
            && *status == self.cluster().ok()?.status
            && status.shards.len() <= 1
            && plan.steps.is_empty()
            && !plan.reasons.iter().any(Reason::needs_polling)
            && seen.read.iter().all(is_covered)
            && !jobs.any(|job| matches!(job.state(), JobState::Queued | JobState::Running));
        let mut memory = self.memory();
        let digests = memory.digests.take().filter(|_| is_settled)?;
        Some(Settled {
            desired: desired.clone(),
            prepared: memory.prepared.clone()?,
            objects: seen.objects.clone(),
            hosts: digests.hosts,
            jobs: digests.jobs.into_iter().collect(),
            flags: seen.read.contains(&Need::Flags).then(|| seen.extra.flags.clone()),
            accounts: seen.read.contains(&Need::Accounts).then(|| seen.extra.accounts.clone()),
            awaits_timer: !outcome.holds_for(LONGEST),
        })
    }

    /// False if anything differs or could not be read. A pass then finds out what.
    pub async fn is_unchanged(&self, settled: &mut Settled) -> bool {
        let poll = async {
            self.has_same_catalogue(settled).await
                && Box::pin(self.has_same_settings(settled)).await
        };
        tokio::time::timeout(POLL_DEADLINE, poll).await.unwrap_or(false)
    }

    async fn has_same_catalogue(&self, settled: &mut Settled) -> bool {
        let count = settled.jobs.len().min(SPACES_IN_A_POLL);
        let jobs: BTreeMap<_, _> = settled.jobs.iter().take(count).copied().collect();
        settled.jobs.rotate_left(count);
        let request = DigestsRequest { spaces: jobs.keys().copied().collect() };
        let digests = self.meta.get_digests(request).await;
        digests.is_ok_and(|now| now.hosts == settled.hosts && now.jobs == jobs)
    }

    /// Certificates, run-time flags, passwords and users. Each is read only as often as in passes.
    async fn has_same_settings(&self, settled: &Settled) -> bool {
        let Ok(cluster) = self.cluster() else { return false };
        let has_same_certificates = self.prepare(&cluster).await.is_ok_and(|(now, _)| {
            now.tls == settled.prepared.tls && now.server_digest == settled.prepared.server_digest
        });
        if let Some(flags) = &settled.flags
            && *flags != self.flags(&settled.desired, &settled.objects).await
        {
            return false;
        }
        if let Some(accounts) = &settled.accounts
            && *accounts != self.read_accounts(&settled.desired, &cluster.status.ledger, true).await
        {
            return false;
        }
        has_same_certificates
    }
}
