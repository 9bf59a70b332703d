//! Leader election on a Lease, as client-go does it, so that this operator and the official one
//! never act at the same time.
//!
//! Every write carries the version that was read, and expiry is timed on the local monotonic
//! clock from when a change was seen, never from the times in the Lease.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::live::{Selection, api::ApiError};

pub struct Election {
    pub namespace: String,
    pub name: String,
    pub identity: String,
    pub selection: Selection,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// The lease as last written by us, and when we must stop acting on it.
#[derive(Clone, Default)]
pub(super) struct Leadership(Arc<Mutex<Option<(Lease, Instant)>>>);

impl Leadership {
    fn term(&self) -> MutexGuard<'_, Option<(Lease, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn holds(&self) -> bool {
        self.term().as_ref().is_some_and(|(_, until)| Instant::now() < *until)
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Election {
    fn leases(&self, client: &kube::Client) -> Api<Lease> {
        Api::namespaced(client.clone(), &self.namespace)
    }

    pub(super) async fn acquire(
        &self,
        client: &kube::Client,
        leadership: &Leadership,
    ) -> anyhow::Result<()> {
        tracing::info!(
            identity = self.identity,
            "waiting for the lease {}/{}",
            self.namespace,
            self.name
        );
        let (leases, mut last_seen, mut last_error) = (self.leases(client), None, String::new());
        loop {
            let round = Instant::now();
            let tried =
                timeout(self.renew_deadline, self.try_acquire(&leases, &mut last_seen, leadership))
                    .await;
            match tried.map(|outcome| outcome.map_err(ApiError::from)) {
                Ok(Ok(true)) => break,
                Ok(Err(error)) if matches!(error.code, 403 | 404) => bail!(
                    "cannot use the lease {}/{}: {error}; name a namespace where the operator may write \
                     leases with --leader-elect-resource-namespace, or pass --leader-elect=false",
                    self.namespace,
                    self.name,
                ),
                Ok(Err(error)) if error.code != 409 && error.message != last_error => {
                    tracing::warn!("cannot reach the lease: {error}");
                    last_error = error.message;
                }
                _ => {}
            }
            tokio::time::sleep_until(round + self.retry_period).await;
        }
        tracing::info!(identity = self.identity, "leading");
        Ok(())
    }

    async fn try_acquire(
        &self,
        leases: &Api<Lease>,
        last_seen: &mut Option<(Option<LeaseSpec>, Instant)>,
        leadership: &Leadership,
    ) -> kube::Result<bool> {
        let mut lease = leases.get_opt(&self.name).await?.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        // If someone deletes the lease, its holder still acts until it would have expired, so wait
        // that long too.
        let was_held = last_seen.as_ref().is_some_and(|(spec, _)| spec.is_some());
        let since = match last_seen {
            Some((spec, since)) if *spec == lease.spec || lease.spec.is_none() => *since,
            _ => last_seen.insert((lease.spec.clone(), Instant::now())).1,
        };
        let seconds =
            lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        let is_free = holder(&lease) == self.identity
            || (holder(&lease).is_empty() && (lease.spec.is_some() || !was_held));
        if !is_free && since.elapsed() < seconds.map_or(self.lease_duration, Duration::from_secs) {
            return Ok(false);
        }
        let spec = lease.spec.get_or_insert_default();
        spec.lease_transitions =
            Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        spec.acquire_time = Some(MicroTime(Timestamp::now()));
        self.claim(leases, lease, leadership).await.map(|()| true)
    }

    async fn claim(
        &self,
        leases: &Api<Lease>,
        mut lease: Lease,
        leadership: &Leadership,
    ) -> kube::Result<()> {
        // Our term counts from before the request, because standbys start their wait as soon as the
        // API server applies it.
        let until = Instant::now() + self.renew_deadline;
        self.selection.write_to(&mut lease);
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds =
            i32::try_from(self.lease_duration.as_millis().div_ceil(1000)).ok();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        let written = match lease.metadata.resource_version {
            Some(_) => leases.replace(&self.name, &PostParams::default(), &lease).await?,
            None => leases.create(&PostParams::default(), &lease).await?,
        };
        *leadership.term() = Some((written, until));
        Ok(())
    }

    /// Renews the lease until that fails for longer than the renew deadline.
    pub(super) async fn keep(
        &self,
        client: &kube::Client,
        leadership: &Leadership,
    ) -> anyhow::Error {
        let leases = self.leases(client);
        loop {
            let Some((lease, until)) = leadership.term().clone() else { break };
            let renewal = async {
                sleep(self.retry_period).await;
                if !leadership.holds() || self.claim(&leases, lease, leadership).await.is_ok() {
                    return leadership.holds();
                }
                // An earlier renewal may have been applied although its answer was lost.
                match leases.get(&self.name).await {
                    Ok(current) if holder(&current) != self.identity => return false,
                    Ok(current) => *leadership.term() = Some((current, until)),
                    Err(_) => {}
                }
                true
            };
            if timeout_at(until, renewal).await != Ok(true) {
                break;
            }
        }
        *leadership.term() = None;
        anyhow!(
            "lost the lease {}/{}; stopping so that another replica can lead",
            self.namespace,
            self.name
        )
    }

    /// Lets a standby take over at its next try, rather than when the lease expires.
    pub(super) async fn release(&self, client: &kube::Client, leadership: &Leadership) {
        if leadership.term().take().is_none() {
            return;
        }
        let leases = self.leases(client);
        let release = async {
            let mut lease = leases.get(&self.name).await?;
            if holder(&lease) == self.identity {
                let spec = lease.spec.get_or_insert_default();
                (spec.holder_identity, spec.lease_duration_seconds) =
                    (Some(String::new()), Some(1));
                leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(self.renew_deadline, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the lease; it will run out");
        }
    }
}
