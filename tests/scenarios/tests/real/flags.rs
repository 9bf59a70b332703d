//! Every flag that the operator sets without a restart.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use nebula_crds::Component;
use nebula_meta_client::proto::GetFlagsRequest;
use nebula_operator::desired::flags::{is_runtime, same_value};
use serde_json::json;

use crate::rig::{Rig, manifest};

type Flags = BTreeMap<String, String>;

/// The flag file holds every run-time flag, set or not.
async fn runtime_flags(rig: &Rig, component: Component) -> Result<Flags> {
    let map = rig.cluster.api::<ConfigMap>().get(&format!("nebula-{component}")).await?;
    let file = map.data.unwrap_or_default().into_values().next().context("no flag file")?;
    let flags = file.lines().filter_map(|line| line.strip_prefix("--")?.split_once('='));
    let flags = flags.filter(|(name, _)| is_runtime(component, name));
    Ok(flags.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

async fn read(rig: &Rig, component: Component, flags: &Flags) -> Result<Flags> {
    let (daemon, names) = (rig.http(component, 0), flags.keys().cloned().collect());
    let reply = rig.meta_admin().await?.get_flags(GetFlagsRequest { daemon, names }).await?;
    Ok(reply.values.into_iter().collect())
}

fn other_than(value: &str) -> Result<String> {
    Ok(match value {
        "true" => "false".into(),
        "false" => "true".into(),
        _ if value.contains('.') => "0.95".into(),
        _ => (value.parse::<u32>()? + 1).to_string(),
    })
}

#[tokio::test]
async fn every_runtime_flag_is_set_with_no_restart() -> Result<()> {
    let rig = Rig::start(manifest(3)).await?;
    let data = rig.fill("people", 3).await?;
    let before = rig.cluster.processes().await?;

    let (mut changes, mut edit) = (Vec::new(), json!({}));
    for component in Component::ALL {
        let (mut flags, mut changed) = (runtime_flags(&rig, component).await?, Flags::new());
        let actual = read(&rig, component, &flags).await?;
        for (name, value) in &actual {
            let filed = flags.remove(name).context("a flag that was not asked for")?;
            ensure!(same_value(value, &filed), "{component} has {name}={value}, not {filed}");
            changed.insert(name.clone(), other_than(&filed)?);
        }
        ensure!(flags.is_empty() && !actual.is_empty(), "{component} lacks {:?}", flags.keys());
        println!("{component} has all {} run-time flags", actual.len());
        edit[component.name()] = json!({ "config": changed });
        changes.push((component, changed));
    }
    rig.cluster.edit(edit).await?;
    rig.cluster.wait_ready().await?;
    // A daemon that took its flags from metad would lose them at a heartbeat, which this waits for.
    rig.fill("later", 1).await?;

    for (component, changed) in changes {
        let actual = read(&rig, component, &changed).await?;
        for (name, value) in changed {
            ensure!(same_value(&actual[&name], &value), "{component} has {name}={}", actual[&name]);
        }
    }
    assert_eq!(rig.cluster.processes().await?, before);
    ensure!(!rig.has_said("FlagDrift"));
    data.ensure_intact().await
}
