//! What the nodes really use, as `kubectl top nodes` shows it.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
use serde::Deserialize;

use crate::{
    facts::{Amounts, Node},
    live::api::Api,
};

/// Pods wait for the answer.
pub(super) const DEADLINE: Duration = Duration::from_secs(3);
/// metrics-server reads each node every 15 to 60 s.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(3);

/// By node. One whose metrics are stale is left out.
pub type Usage = BTreeMap<String, Amounts>;

/// The shares of a node's allocatable CPU and memory, where 1 is all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub cpu: f64,
    pub memory: f64,
}

impl Load {
    /// `None` if the node has no metrics, or does not say what it can allocate.
    pub fn of(node: &Node, usage: &Usage) -> Option<Self> {
        let is_sized = node.allocatable.millicores > 0 && node.allocatable.bytes > 0;
        Some(Self::share(*usage.get(&node.name).filter(|_| is_sized)?, node))
    }

    pub(super) fn share(used: Amounts, node: &Node) -> Self {
        Self {
            cpu: used.millicores as f64 / node.allocatable.millicores as f64,
            memory: used.bytes as f64 / node.allocatable.bytes as f64,
        }
    }

    /// A node is as busy as its scarcer resource.
    pub(super) fn highest(self) -> f64 {
        self.cpu.max(self.memory)
    }
}

/// Each item repeats its node's labels, which are skipped rather than held.
#[derive(Deserialize)]
struct NodeMetrics {
    metadata: Name,
    timestamp: Time,
    usage: BTreeMap<String, Quantity>,
}

#[derive(Deserialize)]
struct Name {
    name: String,
}

/// One request for all nodes. The error gives the cause and the remedy.
pub async fn read_usage(api: &Api) -> Result<Usage, String> {
    let list = api.list::<NodeMetrics>("/apis/metrics.k8s.io/v1beta1/nodes", &[]);
    let nodes = tokio::time::timeout(DEADLINE, list).await.map_err(|_| {
        format!("the metrics API did not answer in {DEADLINE:?}; check metrics-server")
    })?;
    let nodes = nodes.map_err(|error| match error.code {
        404 => "there is no metrics API; install metrics-server".into(),
        403 => "reading metrics is forbidden; grant `list` on nodes.metrics.k8s.io".into(),
        _ => format!("the metrics API fails ({error:.200}); check metrics-server"),
    })?;
    let oldest = Timestamp::now() - STALE_AFTER;
    let fresh = nodes.into_iter().filter(|node| node.timestamp.0 >= oldest);
    Ok(fresh.map(|node| (node.metadata.name, Amounts::of(Some(&node.usage)))).collect())
}
