//! Which of the candidates a pod should prefer. Pure.

use std::{collections::BTreeMap, fmt};

use nebula_crds::Component;
use serde_json::{Value, json};

use super::{Load, Recent, Usage};
use crate::{facts::Node, names::label};

/// A recent pod is taken to use its requests, and at least this share of its node.
const LEAST_SHARE: f64 = 0.02;
/// A node is preferred if it has this much of the free share that the idlest has.
const NEARLY_AS_FREE: f64 = 2.0 / 3.0;
/// In a large cluster the scheduler scores only a tenth of the nodes, or a twentieth. With this many
/// preferred, some nearly always are among those.
const MOST_PREFERRED: usize = 100;
const MOST_IN_AN_EVENT: usize = 5;

/// The first node is the choice. The others serve if it has no room, which only the scheduler knows.
#[derive(Debug)]
pub struct Preference<'a> {
    nodes: Vec<Ranked<'a>>,
    /// The number of candidates that have metrics, and the load of the busiest.
    among: (usize, f64),
}

#[derive(Debug)]
struct Ranked<'a> {
    name: &'a str,
    hostname: &'a str,
    measured: Load,
    /// With what the recent pods will add.
    expected: f64,
    recent: usize,
    /// The recent pods of the same component, in any cluster.
    recent_alike: usize,
}

/// `None` if no candidate has metrics.
pub fn rank<'a, 'b>(
    candidates: &[&'a Node],
    component: Component,
    usage: &Usage,
    recent: impl Iterator<Item = &'b Recent>,
) -> Option<Preference<'a>> {
    let mut by_node: BTreeMap<&str, Vec<&Recent>> = BTreeMap::new();
    recent.for_each(|pod| by_node.entry(&pod.node).or_default().push(pod));
    let ranked = |node: &&'a Node| {
        let measured = Load::of(node, usage)?;
        let recent = by_node.get(node.name.as_str()).map_or(&[][..], Vec::as_slice);
        let mut expected = measured;
        for share in recent.iter().map(|pod| Load::share(pod.requests, node)) {
            expected.cpu += share.cpu.max(LEAST_SHARE);
            expected.memory += share.memory.max(LEAST_SHARE);
        }
        Some(Ranked {
            name: &node.name,
            hostname: node.labels.get(label::HOSTNAME)?,
            measured,
            expected: expected.highest(),
            recent: recent.len(),
            recent_alike: recent.iter().filter(|pod| pod.component == component).count(),
        })
    };
    let mut nodes: Vec<_> = candidates.iter().filter_map(ranked).collect();
    let among = (nodes.len(), nodes.iter().map(|it| it.measured.highest()).reduce(f64::max)?);
    let idlest = nodes.iter().map(|node| node.expected).reduce(f64::min)?;
    let limit = idlest + (1.0 - idlest).max(0.0) * (1.0 - NEARLY_AS_FREE);
    nodes.retain(|node| node.expected <= limit);
    // Requests say little of what a new daemon will use, so a burst takes the idle nodes in turn.
    nodes.sort_by(|a, b| {
        a.recent_alike.cmp(&b.recent_alike).then(a.expected.total_cmp(&b.expected))
    });
    nodes.truncate(MOST_PREFERRED);
    Some(Preference { nodes, among })
}

impl Preference<'_> {
    /// The node that the pod is expected on.
    pub fn first(&self) -> &str {
        self.nodes[0].name
    }

    /// The terms to add to the pod's preferred node affinity.
    pub fn terms(&self) -> impl Iterator<Item = Value> {
        let (first, others) = self.nodes.split_at(1);
        let tiers = [(100, first), (50, others)].into_iter().filter(|(_, nodes)| !nodes.is_empty());
        tiers.map(|(weight, nodes)| {
            let values: Vec<_> = nodes.iter().map(|node| node.hostname).collect();
            let among = json!({ "key": label::HOSTNAME, "operator": "In", "values": values });
            json!({ "weight": weight, "preference": { "matchExpressions": [among] } })
        })
    }
}

impl fmt::Display for Preference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, node) in self.nodes.iter().take(MOST_IN_AN_EVENT).enumerate() {
            let lead = ["preferred", ", then"].get(index).unwrap_or(&",");
            let (cpu, memory) = (node.measured.cpu * 100.0, node.measured.memory * 100.0);
            write!(f, "{lead} {} (CPU {cpu:.0}%, memory {memory:.0}%", node.name)?;
            match node.recent {
                0 => write!(f, ")")?,
                count => write!(f, ", recent pods {count})")?,
            }
        }
        if self.nodes.len() > MOST_IN_AN_EVENT {
            write!(f, " and {} more", self.nodes.len() - MOST_IN_AN_EVENT)?;
        }
        match self.among {
            (1, _) => {
                write!(f, "; the pod's affinity and spread leave no other node that has metrics")
            }
            (count, busiest) => write!(
                f,
                "; the pod's affinity and spread leave {count} nodes, of which the busiest is at {:.0}%",
                busiest * 100.0
            ),
        }
    }
}
