//! `render`, on manifests as people type and save them.

use serde_json::{Value, json};

use crate::{Ended, program, run};

/// Lines that are added to it, four spaces in, belong to `storaged`.
const MINIMAL: &str = include_str!("../../../config/samples/minimal.yaml");

fn render(input: impl AsRef<[u8]>) -> Ended {
    run(program("render -f -"), input)
}

fn objects(ended: Ended) -> Vec<Value> {
    serde_saphyr::from_multiple(&ended.printed()).unwrap()
}

#[test]
fn it_prints_the_objects_of_a_file() {
    let mut command = program("render -n graphs -f ../config/samples/minimal.yaml");
    command.env("KUBERNETES_CLUSTER_DOMAIN", "example.org.");
    let objects = objects(run(command, ""));

    let count = |kind| objects.iter().filter(|object| object["kind"] == kind).count();
    let kinds = ["StatefulSet", "ConfigMap", "Service", "PodDisruptionBudget"];
    assert_eq!(kinds.map(count), [3, 3, 4, 5]);
    assert!(json!(objects).to_string().contains("nebula-metad-headless.graphs.svc.example.org:"));
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let windows = format!("\u{feff}{}", MINIMAL.replace('\n', "\r\n"));
    let as_json: Value = serde_saphyr::from_str(MINIMAL).unwrap();
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [as_json] });
    let expected = render(MINIMAL).printed();
    for (form, bytes) in [
        ("CRLF and a BOM", windows.clone().into_bytes()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("joined files", format!("---\n# nothing\n---\n{windows}---\n").into()),
        ("a JSON List", list.to_string().into()),
        ("empty keys", format!("{MINIMAL}    env:\n    resources:\n      limits:\n").into()),
        ("an export", format!("{MINIMAL}status: {{version: 3, phase: Running}}\n").into()),
    ] {
        assert_eq!(render(bytes).printed(), expected, "{form}");
    }
}

/// Two clusters, and what `render` makes of them.
fn two_clusters() -> ([Value; 2], String) {
    let texts = [MINIMAL.to_owned(), MINIMAL.replace("name: nebula", "name: second")];
    let expected = render(texts.join("---\n")).printed();
    (texts.map(|text| serde_saphyr::from_str(&text).unwrap()), expected)
}

#[test]
fn the_way_objects_are_put_together_changes_nothing() {
    let ([a, b], expected) = two_clusters();
    let bare =
        |cluster: &Value| json!({ "metadata": cluster["metadata"], "spec": cluster["spec"] });
    let typed = json!({ "apiVersion": a["apiVersion"], "kind": "NebulaClusterList", "items": [bare(&a), bare(&b)] });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [a] });
    let windows = format!("\u{feff}{a:#}\n\u{feff}{b:#}\n").replace('\n', "\r\n");
    for (form, bytes) in [
        ("jq", format!("{a:#}\n{b:#}\n").into_bytes()),
        ("jq -c", format!("{a}\n{b}\n").into()),
        ("jq -j", format!("{a}{b}").into()),
        ("jq --tab", format!("{a:#}\n{b:#}\n").replace("  ", "\t").into()),
        ("a null among them", format!("{a}\nnull\n{b}\n").into()),
        ("an array", json!([a, b]).to_string().into()),
        ("a List and an object", format!("{list}\n{b}").into()),
        ("a list of one kind", typed.to_string().into()),
        ("JSON as YAML documents", format!("{a:#}\n---\n{b:#}\n").into()),
        ("JSON with a YAML comment", format!("{} # both\n", json!([a, b])).into()),
        ("joined Windows files", windows.clone().into()),
        ("UTF-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ] {
        assert_eq!(render(bytes).printed(), expected, "{form}");
    }
}

#[test]
fn json_escapes_mean_what_they_stand_for() {
    let yaml = format!("{MINIMAL}    annotations: {{note: a/\u{1f600}}}\n");
    let json = serde_saphyr::from_str::<Value>(&yaml).unwrap().to_string();
    let escaped = json.replace("/\u{1f600}", r"\/\ud83d\ude00");
    assert_ne!(escaped, json);
    assert_eq!(render(escaped).printed(), render(yaml).printed());
}

#[test]
fn a_fault_in_a_json_stream_names_its_place() {
    let ([a, b], _) = two_clusters();
    let changed = |old, new| format!("{a}\n{}\n", b.to_string().replacen(old, new, 1));
    for (input, words) in [
        (changed("\"metad\":", "\"graphd\":"), ["duplicate mapping key `graphd`", "line 2"]),
        (changed("\"metad\":", "\"metad\""), ["expected `:`", "line 2"]),
        (changed("\"image\"", "\"imge\""), ["document 2 (NebulaCluster second)", "imge"]),
        (format!("{a}\n{{\"kind\":"), ["EOF", "line 2"]),
        (format!("{a}\n\"text\""), ["document 2", "no `kind`"]),
    ] {
        render(input).assert_refused(1, &words);
    }
}

#[test]
fn a_folder_gives_its_manifests_in_order_and_a_url_is_refused() {
    let ([_, second], expected) = two_clusters();
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("render-folder");
    std::fs::create_dir_all(folder.join("below.yaml")).unwrap();
    for (name, text) in [
        ("b.json", second.to_string().as_str()),
        ("a.yml", MINIMAL),
        ("README.md", "Not a manifest."),
        ("below.yaml/c.yaml", MINIMAL),
    ] {
        std::fs::write(folder.join(name), text).unwrap();
    }
    let mut command = program("render -f");
    command.arg(folder);
    assert_eq!(run(command, "").printed(), expected);
    run(program("render -f https://127.0.0.1/a.yaml"), "").assert_refused(1, &["curl"]);
}

#[test]
fn unquoted_flags_and_anchors_mean_what_they_stand_for() {
    let with = |lines: &str| render(format!("{MINIMAL}{lines}")).printed();
    assert_eq!(
        with("    config: {port: 3779, a: true, b: 0.8}\n"),
        with("    config: {port: '3779', a: 'true', b: '0.8'}\n")
    );
    assert_eq!(
        with("    labels: &all {a: b}\n    annotations: {<<: *all, c: d}\n"),
        with("    labels: {a: b}\n    annotations: {a: b, c: d}\n")
    );
}

#[test]
fn each_cluster_is_rendered_and_other_kinds_are_noted() {
    let second = MINIMAL.replace("name: nebula", "name: second");
    let secret = "kind: Secret\nmetadata: {name: tls}\n";
    let ended = render([MINIMAL, secret, &second].join("---\n"));

    assert!(ended.err.contains("document 2 (Secret tls) is not a NebulaCluster"), "{}", ended.err);
    assert_eq!(objects(ended).iter().filter(|object| object["kind"] == "StatefulSet").count(), 6);
}

#[test]
fn a_fault_names_its_document_and_field() {
    for (line, complaint) in [
        ("replcas: 3", "replcas: unknown field; did you mean `replicas`?"),
        ("replicas: '3'", "replicas: must be a whole number"),
        ("replicas: 0", "replicas: must be 1 or more"),
        ("labels: {on-call: yes}", "labels.on-call: must be text; put it in quotes"),
        ("zonePlacement: even", "zonePlacement: must be Even or Available"),
        ("config: {v: [1]}", "config.v: must be one value"),
        ("config: {local_ip: a}", "config.local_ip: the operator sets this flag"),
        ("resources: {limits: {memory: 2GB}}", "resources.limits.memory: `2GB` is not"),
        ("env: [{value: a}]", "env[0].name: is required"),
        ("env: {name: a}", "env: must be a list"),
        ("tolerations: [{efect: NoSchedule}]", "tolerations[0].efect: unknown field; did you mean"),
        (
            "sidecarContainers: [{name: a, volumeMounts: [{name: b, mountpath: /c}]}]",
            "sidecarContainers[0].volumeMounts[0].mountpath: unknown field; did you mean `mountPath`?",
        ),
    ] {
        let place = format!("document 2 (NebulaCluster nebula): spec.storaged.{complaint}");
        render(format!("{MINIMAL}---\n{MINIMAL}    {line}\n")).assert_refused(1, &[&place]);
    }
}

#[test]
fn what_is_not_a_manifest_is_refused() {
    let changed = |old, new| MINIMAL.replacen(old, new, 1).into_bytes();
    for (input, complaint) in [
        (Vec::new(), "found no NebulaCluster"),
        (b"nebula: {version: v3.8.0}".into(), "no `kind`"),
        (b"kind: A\nname: caf\xe9\n".into(), "line 2 is not UTF-8"),
        (changed("kind: NebulaCluster", "kind: NebulaCluser"), "did you mean `NebulaCluster`?"),
        (changed("v1alpha1", "v1"), "apiVersion: must be apps.nebula-graph.io/v1alpha1"),
        (changed("  metad:", "  graphd:"), "duplicate mapping key `graphd`"),
        (changed("  name: nebula", "\tname: nebula"), "line 5"),
        (changed("kind: ", "kind:\u{a0}"), "line 3 has a no-break space"),
    ] {
        render(input).assert_refused(1, &[complaint]);
    }
    run(program("render -f absent.yaml"), "").assert_refused(1, &["absent.yaml: cannot be opened"]);
}

#[test]
fn absurd_files_are_refused() {
    let doubling = (1..60).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (input, complaint) in [
        (format!("{MINIMAL}#{}", " ".repeat(4 << 20)), "larger than 4 MiB"),
        ("[".repeat(100_000), "limit"),
        ("- ".repeat(100_000), "limit"),
        (format!("- &a0 x\n{}", doubling.collect::<String>()), "too large or too complex"),
        (format!("- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(10_000)), "too large"),
    ] {
        render(input).assert_refused(1, &[complaint]);
    }
}
