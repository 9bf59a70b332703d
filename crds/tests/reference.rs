//! Generates the API reference from the CRD. `NEBULA_REGENERATE=1` writes it; otherwise it is checked.

use serde_json::Value;

const OF_CLUSTERS: &str = "\
# API reference

`NebulaCluster`, `apps.nebula-graph.io/v1alpha1`, short name `nc`. This page is generated from the
CRD by `NEBULA_REGENERATE=1 cargo test -p nebula-crds`. A field of type `object` with no table of its
own is the Kubernetes type of that name, and is passed to the pod as it is.
";
const OF_BACKUPS: &str = "\
# API reference of backups

`NebulaBackup` (`nb`), `NebulaCronBackup` (`ncb`) and `NebulaRestore` (`nr`), in
`apps.nebula-graph.io/v1alpha1`. This page is generated like [that of clusters](api.md).
[Backups](backup.md) shows their use.
";
const OF_AUTOSCALERS: &str = "\
# API reference of autoscalers

`NebulaAutoscaler`, `autoscaling.nebula-graph.io/v1alpha1`, short name `na`. This page is generated
like [that of clusters](api.md). [Following the load](load.md) shows its use.
";

/// The page's sections so far, each with its title and its table.
#[derive(Default)]
struct Page(Vec<(String, String)>);

impl Page {
    /// Adds the section of an object, and returns its title. Objects of one type do not share a
    /// section, because its title would name only one of them.
    fn section(&mut self, path: &str, schema: &Value) -> String {
        let index = self.0.len();
        self.0.push((path.into(), String::new()));
        let mut table = "| Field | Type | Meaning |\n| --- | --- | --- |\n".to_owned();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"]
                .as_array()
                .is_some_and(|names| names.contains(&name.as_str().into()));
            let required = if is_required { ", required" } else { "" };
            let kind = self.kind(&format!("{path}.{name}"), field);
            let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
            table += &format!("| `{name}` | {kind}{required} | {meaning} |\n");
        }
        self.0[index].1 = table;
        path.into()
    }

    fn kind(&mut self, path: &str, field: &Value) -> String {
        let is_kubernetes = path.ends_with(".tolerations") || path.ends_with(".imagePullSecrets");
        if let Some(values) = field["enum"].as_array() {
            // The empty text is accepted as "not set".
            values
                .iter()
                .filter_map(Value::as_str)
                .filter(|it| !it.is_empty())
                .collect::<Vec<_>>()
                .join(" or ")
        } else if field["items"].is_object() {
            format!("list of {}", self.kind(path, &field["items"]))
        } else if field["additionalProperties"].is_object() {
            format!("map of {}", self.kind(path, &field["additionalProperties"]))
        } else if path.starts_with("spec.") && path.ends_with(".config") {
            "map of flag values".into()
        } else if field["properties"].is_object() && !is_kubernetes {
            format!("[object](#{})", self.section(path, field).to_lowercase().replace('.', ""))
        } else {
            field["type"].as_str().unwrap_or("quantity").into()
        }
    }
}

/// `prefix` gives what the titles of a CRD's sections begin with.
fn check(file: &str, introduction: &str, crds: &[Value], prefix: fn(&Value) -> String) {
    let mut page = Page::default();
    for (crd, root) in crds.iter().flat_map(|crd| [(crd, "spec"), (crd, "status")]) {
        let roots = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        page.section(&(prefix(crd) + root), &roots[root]);
    }
    let sections = page.0.iter().map(|(title, table)| format!("\n## {title}\n\n{table}"));
    let text = introduction.to_owned() + &sections.collect::<String>();
    let path = format!("{}/../docs/{file}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("NEBULA_REGENERATE").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "docs/{file} is stale; run with NEBULA_REGENERATE=1"
    );
}

#[test]
fn the_reference_of_clusters_is_up_to_date() {
    check("api.md", OF_CLUSTERS, &[nebula_crds::definition()], |_| String::new());
}

#[test]
fn the_reference_of_backups_is_up_to_date() {
    let kind = |crd: &Value| format!("{}.", crd["spec"]["names"]["kind"].as_str().unwrap());
    check("api-backups.md", OF_BACKUPS, &nebula_crds::backup_definitions(), kind);
}

#[test]
fn the_reference_of_autoscalers_is_up_to_date() {
    let crd = nebula_crds::autoscaler_definition();
    check("api-autoscaler.md", OF_AUTOSCALERS, &[crd], |_| String::new());
}
