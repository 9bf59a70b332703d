//! Clients that keep writing and reading while a test disturbs the cluster.

use std::slice;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Keys;
use crate::lock;

/// Several, so that one stalled partition does not hide what happens to the others.
const CLIENTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(200);

/// Four clients, each writing a new key and reading an earlier one up to five times a second.
///
/// Dropping it ends them.
pub struct Traffic {
    report: Arc<Mutex<TrafficReport>>,
    running: watch::Sender<()>,
    clients: JoinSet<()>,
}

/// What the clients of a [`Traffic`] met with.
#[derive(Clone, Debug, Default)]
pub struct TrafficReport {
    /// The keys whose write succeeded, to check with [`Keys::missing`].
    pub acknowledged: Vec<String>,
    /// How many reads gave the right value.
    pub good_reads: usize,
    /// When each failed write ended, and why it failed.
    pub failed_writes: Vec<(Instant, String)>,
    /// The same for reads.
    pub failed_reads: Vec<(Instant, String)>,
    /// Acknowledged keys that a successful read did not find.
    pub lost: Vec<String>,
}

impl TrafficReport {
    /// How many writes and reads failed or gave a wrong answer.
    pub fn errors(&self) -> usize {
        self.failed_writes.len() + self.failed_reads.len() + self.lost.len()
    }
}

impl Keys {
    /// Starts writing and reading keys that begin with `prefix`, in the background.
    pub fn start_traffic(&self, prefix: &str) -> Traffic {
        let (report, running) = (Arc::default(), watch::Sender::new(()));
        let mut clients = JoinSet::new();
        for client in 0..CLIENTS {
            let prefix = format!("{prefix}-{client}");
            clients.spawn(run(self.clone(), prefix, Arc::clone(&report), running.subscribe()));
        }
        Traffic { report, running, clients }
    }
}

impl Traffic {
    /// The report so far.
    pub fn report(&self) -> TrafficReport {
        lock(&self.report).clone()
    }

    /// Lets the requests in flight end, so that their failures count too.
    pub async fn stop(self) -> TrafficReport {
        drop(self.running);
        self.clients.join_all().await;
        lock(&self.report).clone()
    }
}

async fn run(
    keys: Keys,
    prefix: String,
    report: Arc<Mutex<TrafficReport>>,
    mut running: watch::Receiver<()>,
) {
    for index in 0_u64.. {
        let key = format!("{prefix}-{index}");
        match keys.write(slice::from_ref(&key)).await {
            Ok(()) => lock(&report).acknowledged.push(key),
            Err(error) => lock(&report).failed_writes.push((Instant::now(), format!("{error:#}"))),
        }
        let earlier = fastrand::choice(&lock(&report).acknowledged).cloned();
        if let Some(key) = earlier {
            match keys.missing(&[key]).await {
                Ok(lost) if lost.is_empty() => lock(&report).good_reads += 1,
                Ok(lost) => lock(&report).lost.extend(lost),
                Err(error) => {
                    lock(&report).failed_reads.push((Instant::now(), format!("{error:#}")))
                }
            }
        }
        if timeout(PAUSE, running.changed()).await.is_ok() {
            return;
        }
    }
}
