//! The files in config/monitoring.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::server::{promtool, repository};

fn read(file: &str) -> Result<Value> {
    Ok(serde_yaml::from_str(&fs::read_to_string(repository("config/monitoring").join(file))?)?)
}

/// Every text under that key, at any depth.
fn texts(value: &Value, key: &str) -> Vec<String> {
    let children = value.as_array().into_iter().flatten();
    let children = children.chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    let own = value.get(key).and_then(Value::as_str).map(str::to_owned);
    own.into_iter().chain(children.flat_map(|child| texts(child, key))).collect()
}

pub(crate) fn dashboard_queries() -> Result<Vec<String>> {
    Ok(texts(&read("dashboard.json")?, "expr"))
}

/// The names of the metrics in a text.
pub(crate) fn metrics_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_metric = |word: &&str| word.starts_with("nebula_") && *word != "nebula_cluster";
    words.filter(is_metric).map(str::to_owned).collect()
}

pub(crate) fn metrics_in_use() -> Result<BTreeSet<String>> {
    Ok(metrics_in(&format!("{} {}", read("alerts.yaml")?, read("dashboard.json")?)))
}

#[test]
fn every_alert_has_a_case_and_the_cases_pass() -> Result<()> {
    let alerts = BTreeSet::from_iter(texts(&read("alerts.yaml")?, "alert"));
    assert_eq!(alerts, BTreeSet::from_iter(texts(&read("alerts.test.yaml")?, "alertname")));
    promtool(|tool| {
        tool.args(["test", "rules"]).arg(repository("config/monitoring/alerts.test.yaml"))
    })?;
    Ok(())
}

/// The cases have each link with its template filled in.
#[test]
fn every_alert_links_to_an_entry_of_the_runbook() -> Result<()> {
    let runbook = fs::read_to_string(repository("docs/runbook.md"))?.to_lowercase();
    let links = texts(&read("alerts.test.yaml")?, "runbook_url");
    assert_eq!(links.len(), texts(&read("alerts.yaml")?, "alert").len());
    for link in links {
        let anchor = link.strip_prefix("docs/runbook.md#").with_context(|| link.clone())?;
        ensure!(
            runbook.lines().any(|line| line == format!("### {anchor}")),
            "{link} leads nowhere"
        );
    }
    Ok(())
}
