//! An estimate of what the scheduler will do: a node's allocatable, less what its pods request.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{self as core, Affinity, Container, NodeSelector, PodSpec};
use kube::core::{Selector, SelectorExt};
use nebula_crds::parse_quantity;
use serde::Deserialize;
use serde_json::Value;

use super::{Node, Nodes};
use crate::desired::Placement;

/// In thousandths, by resource.
type Amounts = BTreeMap<String, i128>;

#[derive(Clone, Debug, Default)]
pub struct Room {
    free: BTreeMap<String, Amounts>,
    /// The node and the requests of each pod in the cluster's namespace.
    tenants: BTreeMap<String, (String, Amounts)>,
}

/// What narrows one pod's choice of node, besides its component's placement.
pub struct Bounds<'a> {
    /// Empty is any.
    pub zones: &'a [String],
    pub volumes: Vec<&'a NodeSelector>,
    /// The nodes of the component's other pods.
    pub peers: Vec<&'a Node>,
}

/// What each new pod of a component asks of the scheduler.
pub struct Demand {
    requests: Amounts,
    /// The node labels of which no two pods may share a value.
    apart_by: Vec<String>,
}

impl Demand {
    /// Of a pod template, as JSON.
    pub fn of(template: &Value) -> Self {
        let spec = PodSpec::deserialize(&template["spec"]).unwrap_or_default();
        let labels = BTreeMap::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
        let Affinity { pod_anti_affinity, .. } = spec.affinity.clone().unwrap_or_default();
        let terms = pod_anti_affinity
            .and_then(|apart| apart.required_during_scheduling_ignored_during_execution);
        let apart_by = terms.into_iter().flatten().filter_map(|term| {
            let selector = Selector::try_from(term.label_selector?).ok()?;
            selector.matches(&labels).then_some(term.topology_key)
        });
        Self { requests: requests(&spec), apart_by: apart_by.collect() }
    }
}

impl Room {
    /// Selects the pods that take room.
    pub const PODS_THAT_COUNT: &str = "status.phase!=Succeeded,status.phase!=Failed";

    /// Adds a node, if it is Ready. Nodes come before their pods are counted.
    pub fn add_node(&mut self, node: &core::Node) {
        let Some((name, status)) = node.metadata.name.clone().zip(node.status.as_ref()) else {
            return;
        };
        let mut conditions = status.conditions.iter().flatten();
        if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
            let allocatable = status.allocatable.iter().flatten();
            let free = allocatable.map(|(name, quantity)| (name.clone(), amount(&quantity.0)));
            self.free.insert(name, free.collect());
        }
    }

    pub fn count(&mut self, pod: &core::Pod, namespace: &str) {
        let Some((spec, node)) = pod.spec.as_ref().and_then(|s| Some((s, s.node_name.clone()?)))
        else {
            return;
        };
        let requests = requests(spec);
        self.add(&node, &requests, -1);
        if pod.metadata.namespace.as_deref() == Some(namespace) {
            self.tenants.insert(pod.metadata.name.clone().unwrap_or_default(), (node, requests));
        }
    }

    pub fn release(&mut self, pod: &str) {
        if let Some((node, requests)) = self.tenants.remove(pod) {
            self.add(&node, &requests, 1);
        }
    }

    fn add(&mut self, node: &str, amounts: &Amounts, sign: i128) {
        let Some(free) = self.free.get_mut(node) else { return };
        for (resource, amount) in amounts {
            *free.entry(resource.clone()).or_default() += sign * amount;
        }
    }

    /// Takes room for a pod and returns its node, or says what is lacking.
    pub fn place(
        &mut self,
        pod: String,
        nodes: &Nodes,
        placement: &Placement,
        demand: &Demand,
        bounds: &Bounds<'_>,
    ) -> Result<String, String> {
        let suitable: Vec<_> = nodes.values().filter(|node| node.suits(placement)).collect();
        let peers_at = |key: &str, node: &Node| {
            bounds.peers.iter().filter(|peer| peer.labels.get(key) == node.labels.get(key)).count()
        };
        let open = suitable.iter().copied().filter(|node| {
            let in_zone = bounds.zones.is_empty()
                || bounds.zones.iter().any(|zone| node.zone() == Some(zone));
            in_zone
                && !node.draining
                && self.free.contains_key(&node.name)
                && bounds.volumes.iter().all(|reach| node.matches(reach))
        });
        let open: Vec<_> = open.collect();
        let place = match bounds.zones {
            [zone] => format!("zone {zone}"),
            _ => "every suitable node".into(),
        };
        if open.is_empty() {
            return Err(match bounds.zones {
                [_] => format!("{place} has no suitable node"),
                _ => "no node is suitable".into(),
            });
        }

        let lacks = |node: &Node| {
            let free = &self.free[&node.name];
            let short = demand.requests.iter().filter(move |(resource, amount)| {
                **amount > 0 && free.get(*resource).copied().unwrap_or(0) < **amount
            });
            short.map(|(resource, _)| if resource == "cpu" { "CPU" } else { resource.as_str() })
        };
        let roomy: Vec<_> = open.iter().filter(|node| lacks(node).next().is_none()).collect();
        if roomy.is_empty() {
            let lacking: BTreeSet<_> = open.iter().flat_map(|node| lacks(node)).collect();
            return Err(format!("{place} lacks {}", Vec::from_iter(lacking).join(" or ")));
        }

        let spread = placement.spread.iter().filter(|s| s.when_unsatisfiable == "DoNotSchedule");
        let fewest = |key: &str| {
            let labelled = suitable.iter().filter(|node| node.labels.contains_key(key));
            labelled.map(|node| peers_at(key, node)).min()
        };
        let spread: Vec<_> = spread.map(|s| (&s.topology_key, fewest(&s.topology_key))).collect();
        let allowed = roomy.into_iter().filter(|node| {
            let has = |key: &String| node.labels.contains_key(key);
            demand.apart_by.iter().all(|key| !has(key) || peers_at(key, node) == 0)
                && spread.iter().all(|(key, low)| has(key) && Some(peers_at(key, node)) == *low)
        });
        let node = allowed.max_by_key(|node| self.free[&node.name].get("cpu").copied());
        let node = node.ok_or("spread or anti-affinity rules out the nodes with room")?;
        self.add(&node.name, &demand.requests, -1);
        self.tenants.insert(pod, (node.name.clone(), demand.requests.clone()));
        Ok(node.name.clone())
    }
}

fn amount(quantity: &str) -> i128 {
    parse_quantity(quantity).map_or(0, |amount| amount.min(u64::MAX.into()).cast_signed())
}

/// As the scheduler counts: what runs side by side is summed, and an init container runs alone.
fn requests(pod: &PodSpec) -> Amounts {
    let of = |container: &Container| {
        let resources = container.resources.clone().unwrap_or_default();
        // A limit without a request is the request.
        let amounts = resources.limits.into_iter().chain(resources.requests).flatten();
        amounts.map(|(resource, quantity)| (resource, amount(&quantity.0))).collect::<Amounts>()
    };
    let (sidecars, init): (Vec<_>, Vec<_>) = (pod.init_containers.iter().flatten())
        .partition(|container| container.restart_policy.as_deref() == Some("Always"));
    let mut total = Amounts::from([("pods".into(), 1000)]);
    for (resource, amount) in pod.containers.iter().chain(sidecars).flat_map(of) {
        *total.entry(resource).or_default() += amount;
    }
    for (resource, amount) in init.into_iter().flat_map(of) {
        let sum = total.entry(resource).or_default();
        *sum = amount.max(*sum);
    }
    for (resource, quantity) in pod.overhead.iter().flatten() {
        *total.entry(resource.clone()).or_default() += amount(&quantity.0);
    }
    total
}

#[cfg(test)]
mod tests {
    use nebula_crds::Spread;
    use serde_json::json;

    use super::*;

    /// How many pods of one CPU fit on a node with three and a node with one, and why no more.
    fn fill(placement: &Placement, apart_by: &[&str]) -> (usize, String) {
        let node = |(name, cpu)| {
            let status = json!({ "allocatable": { "cpu": cpu, "pods": "9" }, "conditions": [{ "type": "Ready", "status": "True" }] });
            let metadata = json!({ "name": name, "labels": { "host": name } });
            core::Node::deserialize(json!({ "metadata": metadata, "status": status })).unwrap()
        };
        let listed = [("large", "3"), ("small", "1")].map(node);
        let nodes: Nodes = listed.iter().map(Node::of).map(|n| (n.name.clone(), n)).collect();
        let apart_by = apart_by.iter().map(ToString::to_string).collect();
        let demand = Demand { requests: [("cpu".into(), 1000)].into(), apart_by };
        let (mut room, mut bounds) =
            (Room::default(), Bounds { zones: &[], volumes: vec![], peers: vec![] });
        listed.iter().for_each(|node| room.add_node(node));
        loop {
            match room.place(String::new(), &nodes, placement, &demand, &bounds) {
                Ok(node) => bounds.peers.push(&nodes[&node]),
                Err(lack) => return (bounds.peers.len(), lack),
            }
        }
    }

    #[test]
    fn selectors_spread_and_anti_affinity_leave_room_unused() {
        let anywhere = Placement::default();
        assert_eq!(fill(&anywhere, &[]), (4, "every suitable node lacks CPU".into()));
        assert_eq!(fill(&anywhere, &["host"]).0, 2);
        let spread = vec![Spread {
            topology_key: "host".into(),
            when_unsatisfiable: "DoNotSchedule".into(),
        }];
        assert_eq!(fill(&Placement { spread, ..anywhere.clone() }, &[]).0, 3);
        let node_selector = [("host".into(), "small".into())].into();
        assert_eq!(fill(&Placement { node_selector, ..anywhere }, &[]).0, 1);
    }

    #[test]
    fn an_init_container_runs_alone_and_a_limit_stands_in_for_a_request() {
        let with =
            |side: &str, cpu: &str| json!({ "name": "c", "resources": { side: { "cpu": cpu } } });
        let pod = json!({
            "containers": [with("requests", "1"), with("limits", "500m")],
            "initContainers": [with("requests", "1200m")],
        });
        assert_eq!(requests(&PodSpec::deserialize(pod).unwrap())["cpu"], 1500);
    }
}
