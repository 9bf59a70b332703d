//! Operators that hold an election, each behind a proxy of its own.

use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use nebula_local_cluster::{Supervised, wait_for};
use nebula_scenarios::{OPERATOR_NAMESPACE, Stage, http_get, patience};

use crate::proxy::{Proxy, Sent};

/// Short, yet long enough for a leader on a busy machine to renew in time.
pub(crate) const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=14s",
    "--leader-elect-renew-deadline=11s",
    "--leader-elect-retry-period=500ms",
];

pub(crate) struct Replica {
    pub(crate) process: Supervised,
    pub(crate) proxy: Proxy,
}

impl Replica {
    pub(crate) async fn start(stage: &Stage, arguments: &[&str]) -> Result<Self> {
        let proxy = Proxy::start(stage, |_| true).await?;
        Ok(Self { process: stage.spawn_operator(&proxy.kubeconfig, arguments)?, proxy })
    }

    pub(crate) async fn start_three(stage: &Stage, arguments: &[&str]) -> Result<Vec<Self>> {
        try_join_all((0..3).map(|_| Self::start(stage, arguments))).await
    }

    /// Whether its log says that `holder` is its own identity.
    pub(crate) fn is(&self, holder: &str) -> bool {
        !holder.is_empty() && self.process.log().is_ok_and(|log| log.contains(holder))
    }

    /// The writes that it has tried, but for those to the lease.
    pub(crate) fn writes(&self) -> Vec<Sent> {
        self.proxy.sent(|sent| sent.is_write() && !sent.is_about_the_lease())
    }

    pub(crate) fn lease_reads(&self) -> usize {
        self.proxy.sent(|sent| !sent.is_write() && sent.is_about_the_lease()).len()
    }

    /// Waits until it has looked at the lease that many more times.
    pub(crate) async fn wait_lease_reads(&self, more: usize) -> Result<()> {
        let goal = self.lease_reads() + more;
        wait_for("a standby to look at the lease", patience(), || async {
            ensure!(self.lease_reads() >= goal, "{}", self.process.log()?);
            Ok(())
        })
        .await
    }

    /// Fails unless it has written nothing, answers both probes and does not count itself leader.
    pub(crate) async fn ensure_stands_by(&self) -> Result<()> {
        self.wait_lease_reads(1).await?;
        ensure!(self.writes().is_empty(), "a standby wrote {:#?}", self.writes());
        for probe in ["/healthz", "/readyz"] {
            http_get(&self.process, "--health-probe-bind-address", probe).await?;
        }
        let metrics = http_get(&self.process, "--metrics-bind-address", "/metrics").await?;
        ensure!(metrics.lines().any(|line| line == "nebula_operator_leader 0"), "{metrics}");
        Ok(())
    }

    pub(crate) async fn wait_exit(&mut self) -> Result<ExitStatus> {
        tokio::time::timeout(patience(), self.process.wait()).await.context("it did not exit")?
    }
}

pub(crate) fn leases(stage: &Stage) -> Api<Lease> {
    Api::namespaced(stage.local.client(), OPERATOR_NAMESPACE)
}

/// Waits until one of `replicas` holds the lease. Returns its index, and the lease.
pub(crate) async fn wait_leader(
    stage: &Stage,
    lease: &str,
    replicas: &[Replica],
) -> Result<(usize, LeaseSpec)> {
    wait_for(&format!("a replica to hold the lease {lease}"), patience(), || async {
        let spec = leases(stage).get(lease).await?.spec.unwrap_or_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        let index = replicas.iter().position(|replica| replica.is(&holder));
        Ok((index.with_context(|| format!("{spec:?}"))?, spec))
    })
    .await
}
