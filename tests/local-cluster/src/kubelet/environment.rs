//! A container's variables, and `$(NAME)` references to them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, Pod, ResourceFieldSelector};
use kube::ResourceExt;
use nebula_crds::parse_quantity;

use super::status::HOST_IP;

/// What a container without a limit is told that it has.
const NODE_MEMORY: &str = "64Gi";

pub(super) type Variables = BTreeMap<String, String>;

/// Each value may refer to the variables defined before it.
pub(super) fn variables(pod: &Pod, container: &Container, ip: Ipv4Addr) -> Result<Variables> {
    ensure!(container.env_from.iter().flatten().next().is_none(), "envFrom is not simulated");
    let mut variables = Variables::new();
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            None => expand(variable.value.as_deref().unwrap_or_default(), &variables),
            Some(source) => match (&source.field_ref, &source.resource_field_ref) {
                (Some(field), _) => field_value(pod, ip, &field.field_path)?,
                (_, Some(field)) => memory_limit(container, field)?,
                _ => bail!("variable {}: its kind of valueFrom is not simulated", variable.name),
            },
        };
        variables.insert(variable.name.clone(), value);
    }
    Ok(variables)
}

fn memory_limit(container: &Container, field: &ResourceFieldSelector) -> Result<String> {
    ensure!(field.resource == "limits.memory", "{} is not simulated", field.resource);
    let limits = container.resources.as_ref().and_then(|resources| resources.limits.as_ref());
    let limit = limits.and_then(|limits| limits.get("memory")).map_or(NODE_MEMORY, |it| &it.0);
    let divisor = field.divisor.as_ref().map_or("1", |divisor| &divisor.0);
    let amount = |text| parse_quantity(text).filter(|amount| *amount > 0).context("no amount");
    Ok(amount(limit)?.div_ceil(amount(divisor)?).to_string())
}

fn field_value(pod: &Pod, ip: Ipv4Addr, path: &str) -> Result<String> {
    let key_in = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    let spec = pod.spec.as_ref();
    let value = match path {
        "metadata.name" => pod.metadata.name.clone(),
        "metadata.namespace" => pod.namespace(),
        "metadata.uid" => pod.uid(),
        "spec.nodeName" => spec.and_then(|spec| spec.node_name.clone()),
        "spec.serviceAccountName" => spec.and_then(|spec| spec.service_account_name.clone()),
        "status.podIP" | "status.podIPs" => Some(ip.to_string()),
        "status.hostIP" | "status.hostIPs" => Some(HOST_IP.into()),
        _ => match (key_in("metadata.labels"), key_in("metadata.annotations")) {
            (Some(key), _) => pod.labels().get(key).cloned(),
            (_, Some(key)) => pod.annotations().get(key).cloned(),
            _ => bail!("the field {path} is not simulated"),
        },
    };
    Ok(value.unwrap_or_default())
}

/// As in Kubernetes, `$$` is a dollar sign and a reference to an unknown name stays as written.
pub(super) fn expand(text: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        match after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
            Some((name, after)) => {
                expanded += &variables.get(name).cloned().unwrap_or_else(|| format!("$({name})"));
                rest = after;
            }
            None => {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn references_expand_as_in_kubernetes() {
        let variables = Variables::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expected) in [
            ("x$(A).$(A)", "x1.1"),
            ("$(B)", "$(A)"),
            ("$(hostname)", "$(hostname)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$A $(A $", "$A $(A $"),
        ] {
            assert_eq!(expand(text, &variables), expected, "{text}");
        }
    }

    #[test]
    fn a_variable_sees_the_pod_and_only_earlier_variables() {
        let field = |path| json!({ "fieldRef": { "fieldPath": path } });
        let pod = from_value(json!({ "metadata": { "labels": { "a/zone": "east" } } })).unwrap();
        let container = from_value(json!({ "name": "main", "env": [
            { "name": "ZONE", "valueFrom": field("metadata.labels['a/zone']") },
            { "name": "ABSENT", "valueFrom": field("metadata.annotations['a/zone']") },
            { "name": "ALL", "value": "$(ZONE),$(ABSENT),$(IP)" },
            { "name": "IP", "valueFrom": field("status.podIP") },
        ] }))
        .unwrap();

        let variables = variables(&pod, &container, Ipv4Addr::new(127, 1, 2, 3)).unwrap();

        assert_eq!(variables["ALL"], "east,,$(IP)");
        assert_eq!(variables["IP"], "127.1.2.3");
    }
}
