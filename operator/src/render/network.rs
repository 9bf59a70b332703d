//! Services and network policies.

use nebula_crds::{Component, NebulaClusterSpec, ServiceSettings};
use serde_json::{Value, json};

use super::{Rendered, items, non_empty};
use crate::{
    desired::{Desired, digest, text},
    kind::Kind,
    names::{Names, annotation, label},
};

pub(super) fn ports(
    spec: &NebulaClusterSpec,
    component: Component,
) -> impl Iterator<Item = (&'static str, u16)> {
    let thrift = spec.thrift_port(component);
    let admin = (component == Component::Storaged).then_some(("admin", thrift - 1));
    [("thrift", thrift), ("http", spec.http_port(component))].into_iter().chain(admin)
}

/// A service mesh routes only the ports that a Service lists, so the raft port is there too, and
/// it is told not to guess the protocol of the Thrift ports.
fn headless_ports(spec: &NebulaClusterSpec, component: Component) -> Vec<Value> {
    let raft = (component != Component::Graphd).then(|| ("raft", spec.thrift_port(component) + 1));
    let all = ports(spec, component).chain(raft);
    all.map(|(name, port)| service_port(name, port, json!(port))).collect()
}

fn service_port(name: &str, port: u16, target: Value) -> Value {
    let protocol = (name != "http").then_some("tcp");
    json!({ "name": name, "port": port, "targetPort": target, "appProtocol": protocol })
}

/// A graphd port as its name, so that it leads to old and new pods alike while a roll changes the
/// number. A container that the user wrote in place of ours may lack the name.
fn graphd_target(spec: &NebulaClusterSpec, name: &str, port: u16) -> Value {
    let is_replaced =
        items(&spec.graphd.pods.sidecar_containers).any(|own| own["name"] == "graphd");
    if is_replaced { json!(port) } else { json!(name) }
}

fn settings(desired: &Desired, component: Component) -> ServiceSettings {
    desired.spec.daemon(component).service.clone().unwrap_or_default()
}

pub(super) fn headless_service(desired: &Desired, component: Component) -> Rendered {
    let body = json!({ "spec": {
        "clusterIP": "None",
        // Daemons must resolve each other before any of them is ready.
        "publishNotReadyAddresses": true,
        "selector": desired.names.labels(component.name()),
        "ports": headless_ports(&desired.spec, component),
    }});
    Rendered::new(
        desired,
        Kind::Service,
        desired.names.headless_service(component),
        component.name(),
        body,
    )
    .annotated(settings(desired, component).annotations.as_ref())
}

pub fn client_service_name(names: &Names) -> String {
    format!("{}-graphd-svc", names.cluster)
}

/// The digest of the Service settings that the official operator accepts and ignores.
pub fn dormant_settings(desired: &Desired) -> String {
    let set = settings(desired, Component::Graphd);
    let ignored = json!([
        set.external_traffic_policy,
        set.load_balancer_ip,
        set.selector,
        set.publish_not_ready_addresses
    ]);
    digest(ignored.to_string())
}

pub(super) fn client_service(desired: &Desired, dormant: bool) -> Rendered {
    let component = Component::Graphd;
    let set = settings(desired, component);
    let kind = text(&set.kind).unwrap_or("ClusterIP");
    let client_ports = ports(&desired.spec, component)
        .map(|(name, port)| service_port(name, port, graphd_target(&desired.spec, name, port)));
    let mut body = json!({ "spec": {
        "type": kind,
        "clusterIP": text(&set.cluster_ip),
        "selector": desired.names.labels(component.name()),
        "ports": client_ports.collect::<Vec<_>>(),
    }});
    if !dormant {
        let spec = &mut body["spec"];
        spec["externalTrafficPolicy"] =
            json!(text(&set.external_traffic_policy).filter(|_| kind != "ClusterIP"));
        spec["loadBalancerIP"] =
            json!(text(&set.load_balancer_ip).filter(|_| kind == "LoadBalancer"));
        spec["publishNotReadyAddresses"] = json!(set.publish_not_ready_addresses);
        let mut selector = set.selector.clone().unwrap_or_default();
        selector.extend(desired.names.labels(component.name()));
        spec["selector"] = json!(selector);
    }
    let mut service = Rendered::new(
        desired,
        Kind::Service,
        client_service_name(&desired.names),
        component.name(),
        body,
    )
    .annotated(set.annotations.as_ref());
    if dormant {
        service.json["metadata"]["annotations"][annotation::DORMANT] =
            json!(dormant_settings(desired));
    }
    service
}

/// The meta, admin, raft and HTTP ports have no authentication; only graphd's query port has.
pub(super) fn policies(desired: &Desired) -> Vec<Rendered> {
    let Some(policy) = &desired.spec.network_policy else { return Vec::new() };
    let mut members = desired.names.labels("");
    members.remove(label::COMPONENT);
    let operator = json!({
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": desired.settings.operator_namespace } },
        "podSelector": { "matchLabels": { "app.kubernetes.io/name": "nebula-operator" } },
    });
    let insiders: Vec<_> = [json!({ "podSelector": { "matchLabels": members } }), operator]
        .into_iter()
        .chain(items(&policy.trusted))
        .collect();
    let policy_of = |component: Component| {
        let mut ingress = vec![json!({ "from": insiders })];
        if component == Component::Graphd {
            // By name for pods on an older port, and by number for network plugins that lack names.
            let number = desired.spec.thrift_port(component);
            let mut ports = vec![json!(number), graphd_target(&desired.spec, "thrift", number)];
            ports.dedup();
            ingress.push(json!({
                "from": non_empty(items(&policy.clients).collect()),
                "ports": ports.iter().map(|port| json!({ "port": port })).collect::<Vec<_>>(),
            }));
        }
        let body = json!({ "spec": {
            "podSelector": { "matchLabels": desired.names.labels(component.name()) },
            "policyTypes": ["Ingress"],
            "ingress": ingress,
        }});
        Rendered::new(
            desired,
            Kind::NetworkPolicy,
            desired.names.workload(component),
            component.name(),
            body,
        )
    };
    Component::ALL.map(policy_of).into()
}
