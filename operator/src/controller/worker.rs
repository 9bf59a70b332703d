//! Runs passes over one cluster, one at a time, when its facts change and in between to poll metad.

use std::{
    collections::BTreeSet,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use nebula_crds::Finding;
use nebula_meta_client::{Client, Gateway};
use tokio::{
    task::JoinHandle,
    time::{sleep, sleep_until, timeout},
};
use tracing::Instrument;

use super::{Metrics, events, new_clusters::Counted, pace};
use crate::{
    desired::Desired,
    live::{Halt, Session, Settled, Shared, api::ApiError, cache::Key},
    pass::{self, World},
    plan::{Action, Reason, returning_pods},
    report,
};

/// Lets the changes of one burst, such as a StatefulSet's new pods, share a pass.
const DEBOUNCE: Duration = Duration::from_millis(20);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(20);
/// More conflicts in a row than this are a webhook's refusal, and are retried like a failure.
const PASSING_CONFLICTS: u32 = 8;
/// How often a shard checks the lease of the other shard that acts on its cluster.
const SHARD_POLL: Duration = Duration::from_secs(5);

/// Ends the cluster's task, and its metrics, when dropped.
pub(super) struct Worker {
    task: JoinHandle<()>,
    metrics: Arc<Metrics>,
    key: Key,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
        self.metrics.forget_cluster(&self.key);
    }
}

struct Passes {
    session: Session,
    shared: Arc<Shared>,
    metrics: Arc<Metrics>,
    key: Key,
    memory: pass::Memory,
    /// The severities and reasons that have been logged and published, so that each is announced
    /// once.
    announced: BTreeSet<(String, String)>,
    retry: Duration,
    /// How many passes in a row have ended in a conflict over the cluster object.
    conflicts: u32,
    /// The least time between two passes that are started by changed objects.
    least_interval: Duration,
    as_new_cluster: Counted,
    /// The other shard that acts on the cluster, if one does.
    yields_to: Option<String>,
    /// Set if the last pass left nothing to do.
    settled: Option<Box<Settled>>,
}

impl Worker {
    pub(super) fn start(
        shared: Arc<Shared>,
        metrics: Arc<Metrics>,
        key: Key,
        remote: Option<Client>,
        first_pass: tokio::time::Instant,
    ) -> Self {
        let gateway = remote.is_none().then(|| Arc::new(Gateway::default()));
        let client =
            remote.unwrap_or_else(|| Client::in_process(gateway.clone().unwrap_or_default()));
        let counter = metrics.clone();
        let client =
            client.observed_by(move |method, failure| counter.count_meta_call(method, failure));
        // An earlier operator has already announced the findings that are in status.
        let known = shared.cache.cluster(&key).map(|known| reasons_in(&known.status.findings));
        metrics.add_cluster(&key);
        let mut passes = Passes {
            session: Session::new(shared.clone(), key.clone(), gateway, client),
            shared,
            metrics: metrics.clone(),
            key: key.clone(),
            memory: pass::Memory::default(),
            announced: known.unwrap_or_default(),
            retry: FIRST_RETRY,
            conflicts: 0,
            least_interval: DEBOUNCE,
            as_new_cluster: Counted::default(),
            yields_to: None,
            settled: None,
        };
        let span = tracing::error_span!("cluster", cluster = format!("{}/{}", key.0, key.1));
        // `run` only borrows, because a future that takes `self` holds two copies of it.
        let run = async move { passes.run(first_pass).await };
        Self { task: tokio::spawn(run.instrument(span)), metrics, key }
    }
}

fn reasons_in(findings: &[Finding]) -> BTreeSet<(String, String)> {
    findings.iter().map(|finding| (finding.severity.clone(), finding.reason.clone())).collect()
}

impl Passes {
    async fn run(&mut self, first_pass: tokio::time::Instant) {
        sleep_until(first_pass).await;
        let wake = self.shared.cache.wake_of(&self.key);
        let mut changed_at = Instant::now();
        loop {
            // This pass covers whatever has changed until now.
            wake.notified().now_or_never();
            let started = Instant::now();
            let generation =
                self.shared.cache.cluster(&self.key).map_or(0, |it| it.lifecycle().generation);
            let outcome = AssertUnwindSafe(Box::pin(self.pass())).catch_unwind().await;
            self.session.end_pass();
            let is_conflict = matches!(outcome, Ok(Err(Halt::Api(ApiError { code: 409, .. }))));
            self.conflicts = if is_conflict { self.conflicts.saturating_add(1) } else { 0 };
            let (next, failed) = match outcome {
                Ok(Ok(next)) => (next, false),
                // Someone wrote the cluster object meanwhile, and the watch will say so.
                Ok(Err(Halt::Gone | Halt::Overtaken)) => (FIRST_RETRY, false),
                Ok(Err(_)) if is_conflict && self.conflicts <= PASSING_CONFLICTS => {
                    (FIRST_RETRY, false)
                }
                Ok(Err(halt)) => {
                    if self.retry == FIRST_RETRY {
                        tracing::warn!("the pass failed, and is tried again: {halt}");
                    }
                    (self.retry, true)
                }
                Err(_) => {
                    tracing::error!("the pass panicked; please report this");
                    (LONGEST_RETRY, true)
                }
            };
            self.retry = if failed { (self.retry * 2).min(LONGEST_RETRY) } else { FIRST_RETRY };
            self.metrics.count_pass(started.elapsed(), failed);
            let settled = self.settled.take();
            if settled.is_none() {
                changed_at = started;
            }
            let change = async {
                wake.notified().await;
                // A person waits for the answer to an edit, so an edit starts a pass at once.
                let edited = self.shared.cache.edited(&self.key, generation);
                timeout(self.least_interval.saturating_sub(started.elapsed()), edited).await.ok();
                sleep(DEBOUNCE).await;
            };
            let polls_last = settled.as_ref().map(|it| it.until_whole_pass(started - changed_at));
            let pass_due = started + polls_last.unwrap_or_default();
            let has_changed = tokio::select! {
                () = change => true,
                has_changed = self.poll(settled, next, pass_due) => has_changed,
            };
            if has_changed {
                changed_at = Instant::now();
            }
        }
    }

    /// Returns when a pass is needed, and whether that is because a poll saw a change.
    async fn poll(
        &self,
        mut settled: Option<Box<Settled>>,
        every: Duration,
        until: Instant,
    ) -> bool {
        loop {
            sleep(if settled.is_some() { pace::until_poll(every) } else { every }).await;
            let started = Instant::now();
            let Some(settled) = settled.as_mut().filter(|_| started < until) else { return false };
            if !Box::pin(self.session.is_unchanged(settled)).await {
                return true;
            }
            self.metrics.count_pass(started.elapsed(), false);
        }
    }

    async fn pass(&mut self) -> Result<Duration, Halt> {
        match self.act().await {
            Err(Halt::Unusable(reason)) => self.stand_by(&reason).await,
            next => next,
        }
    }

    /// Returns whether another shard acts on the cluster. That one has its metrics, too.
    async fn another_shard_acts(&mut self) -> Result<bool, Halt> {
        let other = self.session.yields_to().await?;
        match &other {
            same if *same == self.yields_to => {}
            Some(other) => {
                tracing::warn!(
                    reason = "ShardOverlap",
                    "the shard {other} acts on it, so this one does not"
                );
                self.metrics.add_cluster(&self.key);
                (self.memory, self.as_new_cluster) = Default::default();
            }
            None => tracing::info!("this shard acts on it now"),
        }
        self.yields_to = other;
        Ok(self.yields_to.is_some())
    }

    async fn act(&mut self) -> Result<Duration, Halt> {
        if self.another_shard_acts().await? {
            return Ok(SHARD_POLL);
        }
        let mut done: Vec<(&'static str, String)> = Vec::new();
        let mut note = |desired: &Desired, action: &Action| match report::is_noteworthy(action) {
            true => done.push((action.into(), report::describe(desired, action))),
            false => tracing::debug!("{}", report::describe(desired, action)),
        };
        self.session.write_plain_edits(&mut note).await;
        let outcome = pass::run_noting(&self.session, &mut self.memory, note).await;
        done.iter().for_each(|(_, action)| tracing::info!("{action}"));
        events::publish_actions(&self.shared, &*self.session.cluster()?, &done).await;
        let outcome = outcome?;
        let new_clusters = self.as_new_cluster.update(&outcome.status);
        self.least_interval = pace::between_passes(&outcome.desired.spec, new_clusters);
        self.metrics.set_cluster(
            &self.key,
            &outcome.status,
            Some((&outcome.desired, &outcome.seen)),
        );
        self.announce_findings(&outcome.status.findings).await?;
        let next = pace::until_next_look(&outcome, new_clusters);
        self.settled = self.session.settled(outcome).map(Box::new);
        Ok(next)
    }

    /// Without a usable spec nothing is changed. Status still follows the pods, lost ones may return,
    /// and the cluster can be deleted. Its claims then stay.
    async fn stand_by(&mut self, reason: &Reason) -> Result<Duration, Halt> {
        let cluster = self.session.cluster()?;
        let lifecycle = cluster.lifecycle();
        if lifecycle.deleting && lifecycle.has_finalizer {
            return self.session.set_finalizer(false).await.map(|()| LONGEST_RETRY);
        }
        let objects = self.shared.cache.snapshot(&self.key).ok_or(Halt::Gone)?.objects;
        let mut all_released = true;
        for (pod, zone) in returning_pods(&self.key.1, &objects, &cluster.status) {
            all_released &= self.session.lift_gate(&pod, &[zone]).await.is_ok();
        }
        let (generation, now) = (lifecycle.generation, Timestamp::now());
        let status =
            report::unreadable(reason, &self.key.1, &objects, generation, now, &cluster.status);
        // With an outdated CRD, status is written even if unchanged: only a write shows that the
        // CRD has been updated.
        if status != cluster.status || *reason == Reason::StaleCrd {
            self.session.write_status(&status).await?;
        }
        self.as_new_cluster.update(&status);
        self.metrics.set_cluster(&self.key, &status, None);
        self.announce_findings(&status.findings).await?;
        // A spec changes only by an edit, which the watch reports. Secrets are not watched.
        Ok(if matches!(reason, Reason::InvalidSpec(_)) && all_released {
            Duration::from_hours(1)
        } else {
            Duration::from_secs(5)
        })
    }

    async fn announce_findings(&mut self, findings: &[Finding]) -> Result<(), Halt> {
        let mut announced = std::mem::replace(&mut self.announced, reasons_in(findings));
        let was_unready = announced.iter().any(|(severity, _)| severity != "Notice");
        for finding in findings {
            if !announced.insert((finding.severity.clone(), finding.reason.clone())) {
                continue;
            }
            match finding.severity.as_str() {
                "Degraded" => tracing::warn!(reason = finding.reason, "{}", finding.message),
                _ => tracing::info!(reason = finding.reason, "{}", finding.message),
            }
            events::publish_finding(&self.shared, &*self.session.cluster()?, finding).await;
        }
        if was_unready && self.session.cluster()?.status.is("Ready") {
            tracing::info!("ready");
        }
        Ok(())
    }
}
