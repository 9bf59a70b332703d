//! The changes that actions make to an object's JSON.

use nebula_crds::Component;
use serde_json::{Value, json};

use crate::{
    desired::{Desired, RunAs},
    facts::{Identity, Observed},
    names::{METADS_FLAG, ZONE_GATE, annotation},
    plan::{LabelChange, TemplateChange},
    render::{self, Live},
};

pub(super) fn unchanged_since(identity: &Identity) -> Value {
    json!({ "uid": identity.uid, "resourceVersion": identity.resource_version })
}

pub(super) fn relabel(change: &LabelChange) -> Value {
    let applied = (!change.applied.is_empty()).then(|| json!(change.applied).to_string());
    json!({ "metadata": { "labels": change.patch, "annotations": { annotation::LABELS: applied } } })
}

pub(super) fn copy_entries(to: &mut Value, from: &Value) {
    for (key, value) in from.as_object().into_iter().flatten() {
        to[key] = value.clone();
    }
}

pub(super) fn remove_entry(from: &mut Value, key: &str) {
    from.as_object_mut().and_then(|entries| entries.remove(key));
}

/// The API server keeps a Service's addresses and node ports when they are left out.
pub(super) fn replace_content(live: &mut Value, object: &Value) {
    // An adopted Deployment's selector may hold more labels, and cannot change.
    let selector = (object["kind"] == "Deployment").then(|| live["spec"]["selector"].clone());
    for (field, content) in
        object.as_object().into_iter().flatten().filter(|(field, _)| *field != "metadata")
    {
        live[field] = content.clone();
    }
    if let Some(selector) = selector {
        copy_entries(&mut live["spec"]["template"]["metadata"]["labels"], &selector["matchLabels"]);
        live["spec"]["selector"] = selector;
    }
}

pub(super) fn change_template(
    desired: &Desired,
    seen: &Observed,
    component: Component,
    change: TemplateChange,
    live: &mut Value,
) {
    let Some(workload) = &seen.objects.components[component].workload else { return };
    // `kubectl rollout restart` leaves its request in the template, which is about to be replaced.
    // It moves to the annotation that asks for the same.
    let requested = live.pointer_mut("/spec/template/metadata/annotations");
    if requested.and_then(|it| it.as_object_mut()?.remove(annotation::ROLLOUT_RESTART)).is_some()
        && let Some(request) = &workload.restart_timestamp
    {
        live["metadata"]["annotations"][annotation::RESTART_TIMESTAMP] = json!(request);
    }
    match change {
        TemplateChange::Desired { save } => {
            if save {
                live["metadata"]["annotations"][annotation::GOOD_TEMPLATE] =
                    json!(live["spec"]["template"].to_string());
            }
            let run_as = seen.run_as(&desired.settings, component);
            live["spec"]["template"] =
                render::template(desired, component, &Live::of(workload, run_as));
            if run_as == RunAs::Root {
                live["metadata"]["annotations"][annotation::RAN_AS_ROOT] = json!("true");
            }
            live["spec"]["updateStrategy"] = json!({ "type": "OnDelete" });
            live["metadata"]["ownerReferences"] = render::owners(desired);
            // If this annotation stayed and the official operator came back, it would take our
            // template for its own.
            remove_entry(&mut live["metadata"]["annotations"], annotation::OFFICIAL_APPLIED);
        }
        TemplateChange::BackToLastGood => {
            let saved = live["metadata"]["annotations"][annotation::GOOD_TEMPLATE].as_str();
            if let Some(template) = saved.and_then(|saved| serde_json::from_str(saved).ok()) {
                live["spec"]["template"] = template;
                list_metads(desired, component, &mut live["spec"]["template"]);
            }
        }
        TemplateChange::ForgetLastGood => {
            remove_entry(&mut live["metadata"]["annotations"], annotation::GOOD_TEMPLATE)
        }
    }
}

/// The number of metads may have changed since a template was saved. A metad that started on the
/// old list could lead beside the real leader.
fn list_metads(desired: &Desired, component: Component, template: &mut Value) {
    let arguments = template.pointer_mut("/spec/containers/0/args").and_then(Value::as_array_mut);
    for argument in arguments.into_iter().flatten() {
        if argument.as_str().is_some_and(|text| text.starts_with(METADS_FLAG)) {
            *argument = json!(render::metads_argument(desired, component));
        }
    }
}

/// Sets the pod's zones and removes its scheduling gate in one write, so that the scheduler cannot
/// place it in another zone.
pub(super) fn lift_gate(pod: &mut Value, zones: &[String]) {
    let Some(gates) = pod["spec"]["schedulingGates"].as_array_mut() else { return };
    let before = gates.len();
    gates.retain(|gate| gate["name"] != ZONE_GATE);
    if gates.len() == before || zones.is_empty() {
        return;
    }
    let required = &mut pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    *required = render::zone_affinity(serde_json::from_value(required.take()).ok().as_ref(), zones);
    if let [zone] = zones {
        pod["metadata"]["annotations"][annotation::ZONE] = json!(zone);
    }
}
