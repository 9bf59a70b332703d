//! Works out the new cluster's spec from the backup's and from the user's changes. Pure.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{
    Component::{self, Metad, Storaged},
    NebulaCluster, NebulaClusterSpec, NebulaRestoreSpec,
};
use serde_json::{Value, json};

use crate::{
    desired::{Desired, RunAs, Settings, flags, text, uses_tls},
    job::DataMounts,
    render::{self, set},
    store::{Cause, Contents, Problem},
    transfer::saved_spec,
};

fn invalid(message: impl std::fmt::Display) -> Problem {
    Cause::InvalidSpec.because(message)
}

/// The spec of the cluster `name`, and a warning that names what the manifest may not set.
pub fn spec_of(
    contents: &Contents,
    restore: &NebulaRestoreSpec,
    name: &str,
) -> Result<(Value, Option<String>), Problem> {
    let (saved, warning) = saved_spec::filter(&contents.spec);
    // Typed and back, so that every field below is known to have its usual shape.
    let typed: NebulaClusterSpec = serde_json::from_value(saved.clone()).map_err(|error| {
        Cause::Damaged.because(format_args!("the manifest's spec cannot be read: {error:.300}"))
    })?;
    let mut spec = render::without_nulls(json!(typed));
    replace_placement(&mut spec, restore);
    if let Some(class) = text(&restore.storage_class_name) {
        set_storage_class(&mut spec, class);
    }
    let renamed = restore.zones.clone().unwrap_or_default();
    if !renamed.is_empty() {
        spec["metad"]["config"]["zone_list"] =
            json!(rename_zones(&typed.zones(), &renamed)?.join(","));
    }
    json_patch::merge(&mut spec, set(&restore.overrides).unwrap_or(&json!({})));

    let parsed = serde_path_to_error::deserialize(&spec)
        .map_err(|error| invalid(format_args!("overrides.{}: {}", error.path(), error.inner())))?;
    let desired = render::prepare(&NebulaCluster::new(name, parsed), &Settings::default(), None);
    let desired = desired.map_err(|faults| {
        let faults: Vec<_> = faults.iter().map(ToString::to_string).collect();
        invalid(format_args!(
            "the new cluster would be invalid ({}); set newClusterName or overrides",
            faults.join("; ")
        ))
    })?;
    check_fit(contents, &desired, &renamed)?;
    Ok((spec, warning))
}

/// The backup's placement names nodes that may not exist here, so the components' own goes too.
fn replace_placement(spec: &mut Value, restore: &NebulaRestoreSpec) {
    let jobs = &restore.jobs;
    for (field, value) in [
        ("nodeSelector", json!(jobs.node_selector)),
        ("affinity", json!(jobs.affinity)),
        ("tolerations", json!(jobs.tolerations)),
    ] {
        if !value.is_null() {
            let own =
                Component::ALL.map(|component| (component.name().into(), json!({ field: null })));
            json_patch::merge(spec, &Value::Object(own.into_iter().collect()));
            spec[field] = value;
        }
    }
}

fn set_storage_class(spec: &mut Value, class: &str) {
    for component in Component::ALL {
        for field in ["dataVolumeClaim", "dataVolumeClaims", "logVolumeClaim"] {
            let claims = match spec[component.name()].get_mut(field) {
                Some(Value::Array(claims)) => claims.iter_mut().collect(),
                claim => Vec::from_iter(claim),
            };
            claims.into_iter().for_each(|claim| claim["storageClassName"] = json!(class));
        }
    }
}

/// Zones are renamed one by one, and perhaps twice, so no new name may be an old one.
fn rename_zones(
    old: &[String],
    renamed: &BTreeMap<String, String>,
) -> Result<Vec<String>, Problem> {
    if let Some(unknown) = renamed.keys().find(|zone| !old.contains(zone)) {
        return Err(invalid(format_args!(
            "zones: the backup has no zone `{unknown}`, only [{}]",
            old.join(", ")
        )));
    }
    let new: Vec<_> = old.iter().map(|zone| renamed.get(zone).unwrap_or(zone).clone()).collect();
    let is_taken = renamed.iter().any(|(from, to)| from != to && old.contains(to));
    if is_taken || BTreeSet::from_iter(&new).len() < new.len() {
        return Err(invalid(
            "zones: give each zone a name of its own, which no zone of the backup has",
        ));
    }
    Ok(new)
}

/// Fails unless the new cluster can run on the backup's files.
fn check_fit(
    contents: &Contents,
    desired: &Desired,
    renamed: &BTreeMap<String, String>,
) -> Result<(), Problem> {
    let spec = &desired.spec;
    if spec.paused == Some(true) || spec.suspend == Some(true) {
        return Err(invalid("overrides: a paused or suspended cluster cannot be restored into"));
    }
    if spec.ssl_certs.is_none() && Component::ALL.into_iter().any(|it| uses_tls(spec, it)) {
        return Err(invalid(
            "the cluster used TLS, and a backup names no Secret; set overrides.sslCerts, or turn \
             the TLS flags off in overrides",
        ));
    }
    for member in &contents.members {
        let component = if member.ordinal().is_some() { Storaged } else { Metad };
        let paths = mounts_of(desired, component)?.0.len();
        if paths != member.data_paths {
            return Err(invalid(format_args!(
                "the backup's {component} has {} data volumes, and the new one would have {paths}; \
                 their number cannot change",
                member.data_paths
            )));
        }
        let zone = member.zone.as_ref().map(|zone| renamed.get(zone).unwrap_or(zone));
        if component == Storaged
            && !zone.map_or(desired.zones.is_empty(), |it| desired.zones.contains(it))
        {
            return Err(invalid(format_args!(
                "{} does not fit the new cluster's zone_list; zone mode cannot be turned on or off, \
                 and zones are renamed with `zones`",
                member.name
            )));
        }
    }
    Ok(())
}

/// The pod that a component of the new cluster will have.
pub(super) fn pod_of(desired: &Desired, component: Component) -> Value {
    let live = render::Live::new(desired, component, RunAs::for_new_pods(&desired.settings));
    render::template(desired, component, &live)
}

pub(super) fn mounts_of(desired: &Desired, component: Component) -> Result<DataMounts, Problem> {
    let pod = serde_json::from_value(pod_of(desired, component)["spec"].take()).map_err(invalid)?;
    let usual = flags::data_path(&desired.spec, component).unwrap_or_default();
    DataMounts::of(&pod, component, &usual).map_err(|path| {
        invalid(format_args!("{component} would keep `{path}` outside its data volume claims"))
    })
}
