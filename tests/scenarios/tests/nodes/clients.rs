//! An application that writes and reads through graphd's Service while a story goes on.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::{Keys, Traffic, TrafficReport, wait_for};
use nebula_scenarios::{Data, RealCluster, patience};

const SPACE: &str = "people";
const PARTITIONS: i32 = 6;

/// A client at the present port of graphd's Service. It creates the space if there is none.
pub(crate) async fn connect(real: &RealCluster, copies: i32) -> Result<Keys> {
    real.graph.query_service().await?.create_keys(SPACE, PARTITIONS, copies).await
}

/// Creates a space with nGQL, and writes its first rows.
pub(crate) async fn fill(real: &RealCluster, copies: i32) -> Result<Data> {
    let keys = connect(real, copies).await?;
    // Each graphd learns of the new schema at its own next heartbeat, so this waits for them all.
    for graphd in real.graph.each_graphd().await? {
        graphd.create_keys(SPACE, PARTITIONS, copies).await?;
    }
    let service = real.graph.query_service().await?;
    let described = service.execute(&format!("DESCRIBE SPACE {SPACE}")).await?;
    let id = described.first().and_then(|row| row.first()?.as_i64()).context("no space id")?;
    Data::fill(id.try_into()?, keys).await
}

/// The clients of one part of a story.
pub(crate) struct Clients {
    during: &'static str,
    traffic: Traffic,
    /// The zero of the times in the story's output.
    zero: Instant,
}

impl Clients {
    /// Returns when they are at work. `during` is one word, and the start of their keys.
    pub(crate) async fn start(
        during: &'static str,
        real: &RealCluster,
        data: &Data,
    ) -> Result<Self> {
        // Those were of earlier queries.
        data.keys.take_retries();
        let clients = Self { during, traffic: data.keys.start_traffic(during), zero: real.start };
        clients.wait_for_more().await?;
        Ok(clients)
    }

    /// The keys whose write has been acknowledged so far.
    pub(crate) fn acknowledged(&self) -> Vec<String> {
        self.traffic.report().acknowledged
    }

    /// Waits for twenty more writes and reads to succeed.
    async fn wait_for_more(&self) -> Result<()> {
        let done = |report: TrafficReport| report.acknowledged.len().min(report.good_reads);
        let goal = done(self.traffic.report()) + 20;
        wait_for("the clients' queries to succeed", patience(), || async {
            let report = self.traffic.report();
            let last_failure = report.failed_writes.last().cloned();
            ensure!(done(report) >= goal, "the last failure is {last_failure:?}");
            Ok(())
        })
        .await
    }

    /// Stops them, reads every acknowledged row back and prints the counts. A lost row is an error.
    /// Returns how many queries failed.
    pub(crate) async fn finish(self, data: &mut Data) -> Result<usize> {
        self.wait_for_more().await?;
        let report = self.traffic.stop().await;
        let retries = data.keys.take_retries().context("the clients sent no nGQL")?;
        let mut failures = BTreeMap::<_, Vec<_>>::new();
        for (at, cause) in report.failed_writes.iter().chain(&report.failed_reads) {
            failures.entry(cause).or_default().push(at.duration_since(self.zero).as_secs());
        }
        for (cause, mut times) in failures {
            times.sort_unstable();
            let (count, first, last) = (times.len(), times[0], times[times.len() - 1]);
            println!("  {count} failed from {first} s to {last} s: {cause}");
        }
        ensure!(report.lost.is_empty(), "reads missed acknowledged rows: {:?}", report.lost);
        data.written.extend_from_slice(&report.acknowledged);
        data.ensure_intact().await?;
        println!(
            "{}: {} writes, {} reads, {} failed, {} reconnects, {} retries for a moved leader; \
             all {} rows read back",
            self.during,
            report.acknowledged.len(),
            report.good_reads,
            report.errors(),
            retries.reconnects,
            retries.leader_moved,
            data.written.len(),
        );
        Ok(report.errors())
    }
}
