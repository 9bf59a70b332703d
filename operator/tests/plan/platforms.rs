//! What the pods ask of platforms that have rules of their own.

use nebula_crds::Component::{Graphd, Metad, Storaged};
use nebula_operator::{
    desired::{RunAs, UserIds},
    plan::Action,
    render,
};
use serde_json::{Value, json};

use crate::cluster::{Cluster, claim};

/// A spec with every container that the operator generates.
fn with_helpers() -> Value {
    json!({
        "storaged": { "logVolumeClaim": claim("1Gi") },
        "logRotate": {},
        "enableBR": true,
        "coredumpPreservation": { "volumeSpecs": claim("1Gi") },
        "exporter": { "image": "exporter" },
        "console": {},
    })
}

fn containers(pod: &Value) -> &[Value] {
    pod["spec"]["containers"].as_array().unwrap()
}

#[test]
fn the_platform_picks_the_ids_of_new_clusters_or_as_forced() {
    let cases = [
        (UserIds::Auto, None, RunAs::Platform),
        (UserIds::Auto, Some(RunAs::Fixed), RunAs::Fixed),
        (UserIds::Auto, Some(RunAs::Platform), RunAs::Platform),
        (UserIds::Platform, Some(RunAs::Fixed), RunAs::Platform),
        (UserIds::Fixed, Some(RunAs::Platform), RunAs::Fixed),
        (UserIds::Fixed, Some(RunAs::Root), RunAs::Root),
    ];
    for (setting, ran_as, expected) in cases {
        let mut cluster = Cluster::applied(json!({}));
        if let Some(ran_as) = ran_as {
            // Suspended: only the ConfigMap and status are left of it.
            cluster = Cluster::running(json!({}), 3);
            let objects = cluster.objects(Storaged);
            (objects.workload, objects.pods) = Default::default();
            objects.flag_files.as_mut().unwrap().run_as = ran_as;
        }
        cluster.settings.user_ids = setting;
        assert_eq!(
            cluster.seen.run_as(&cluster.desired().settings, Storaged),
            expected,
            "{setting}"
        );
    }
}

#[test]
fn no_pod_names_an_id_that_is_left_to_the_platform() {
    let mut cluster = Cluster::applied(with_helpers());
    cluster.edit(json!({ "coredumpPreservation": null }));
    let rendered = |cluster: &Cluster| {
        let add_ons = render::fixed_objects(&cluster.desired(), false).into_values();
        let pods = [Metad, Storaged, Graphd].map(|component| cluster.template(component));
        json!(add_ons.chain(pods).collect::<Vec<_>>()).to_string()
    };
    for (setting, named) in [(UserIds::Fixed, true), (UserIds::Auto, false)] {
        cluster.settings.user_ids = setting;
        for field in ["\"runAsUser\"", "\"runAsGroup\"", "\"fsGroup\""] {
            assert_eq!(rendered(&cluster).contains(field), named, "{setting}, {field}");
        }
    }
}

#[test]
fn forcing_other_ids_writes_the_templates_and_restarts_nothing() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.settings.user_ids = UserIds::Platform;
    let plan = cluster.plan();
    assert_eq!(plan.actions().filter(|it| matches!(it, Action::WriteTemplate { .. })).count(), 3);
    assert!([Metad, Storaged, Graphd].iter().all(|it| plan.stale[*it].is_empty()));
}

#[test]
fn a_pod_security_context_keeps_the_defaults_that_it_does_not_name() {
    for (own, group) in [(json!({ "runAsNonRoot": true }), 998), (json!({ "fsGroup": 7 }), 7)] {
        let cluster = Cluster::applied(json!({ "metad": { "podSecurityContext": own } }));
        let context = &cluster.template(Metad)["spec"]["securityContext"];
        assert_eq!(context["fsGroup"], group);
        assert_eq!(context["seccompProfile"]["type"], "RuntimeDefault");
    }
}

#[test]
fn sidecars_get_the_daemons_user_and_restrictions_but_not_its_privileges() {
    let mut cluster = Cluster::applied(with_helpers());
    let context = json!({
        "runAsUser": 1234,
        "readOnlyRootFilesystem": true,
        "capabilities": { "add": ["SYS_PTRACE"], "drop": ["ALL"] },
    });
    cluster.edit(json!({ "storaged": { "securityContext": context } }));
    let pod = cluster.template(Storaged);
    let expected = json!({
        "runAsUser": 1234,
        "runAsGroup": 998,
        "readOnlyRootFilesystem": true,
        "capabilities": { "drop": ["ALL"] },
    });
    let sidecars: Vec<_> = containers(&pod)[1..].iter().map(|it| &it["securityContext"]).collect();
    assert_eq!(sidecars, [&expected; 3]);
}

#[test]
fn an_init_container_replaces_the_generated_one_of_its_name() {
    let mut cluster = Cluster::applied(with_helpers());
    let own = json!([{ "name": "coredump-preservation-init", "image": "unprivileged" }]);
    cluster.edit(json!({ "metad": { "initContainers": own } }));
    assert_eq!(cluster.template(Metad)["spec"]["initContainers"], own);
}

#[test]
fn the_autoscaler_may_discard_scratch_volumes_but_never_data() {
    let key = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let spec = json!({ "metad": { "dataVolumeClaim": null, "annotations": { key: "cache" } } });
    let cluster = Cluster::applied(spec);
    assert_eq!(cluster.template(Metad)["metadata"]["annotations"][key], "metad-log,pids,cache");
    assert_eq!(cluster.template(Graphd)["metadata"]["annotations"][key], "graphd-log,pids");
}

#[test]
fn storaged_outlasts_two_heartbeats_and_metad_outlasts_storaged() {
    let quick = json!({ "config": { "heartbeat_interval_secs": 2 } });
    let quick = json!({ "storaged": quick, "graphd": quick });
    for (spec, component, pause) in [
        (json!({}), Storaged, 25),
        (json!({}), Metad, 30),
        (quick.clone(), Storaged, 9),
        (quick, Metad, 14),
    ] {
        let pod = Cluster::applied(spec).template(component);
        assert_eq!(containers(&pod)[0]["lifecycle"]["preStop"]["sleep"]["seconds"], pause);
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], pause + 30);
    }
}

#[test]
fn one_of_several_metads_starts_only_after_the_others_can_have_elected_a_leader() {
    let heartbeat = |seconds: u32| json!({ "config": { "raft_heartbeat_interval_secs": seconds } });
    let cases = [
        (json!({}), json!("12")),
        (heartbeat(2), json!("6")),
        (heartbeat(u32::MAX), json!("30")),
        (json!({ "replicas": 1 }), Value::Null),
    ];
    let delay = |pod: Value| {
        let mut variables = containers(&pod)[0]["env"].as_array().unwrap().iter();
        variables
            .find(|it| it["name"] == "START_DELAY")
            .map_or(Value::Null, |it| it["value"].clone())
    };
    for (metad, expected) in cases {
        let cluster = Cluster::applied(json!({ "metad": metad }));
        assert_eq!(delay(cluster.template(Metad)), expected);
        assert_eq!(delay(cluster.template(Storaged)), Value::Null);
    }
}

#[test]
fn graphd_pauses_before_it_stops_unless_the_user_says_otherwise() {
    let (sleep, run) =
        (|n| json!({ "sleep": { "seconds": n } }), json!({ "exec": { "command": ["x"] } }));
    let cases = [
        (json!({}), json!({ "preStop": sleep(5) })),
        (json!({ "terminationGracePeriodSeconds": 4 }), json!({ "preStop": sleep(2) })),
        (json!({ "terminationGracePeriodSeconds": 0 }), Value::Null),
        (json!({ "lifecycle": { "preStop": run } }), json!({ "preStop": run })),
        (
            json!({ "lifecycle": { "postStart": run } }),
            json!({ "postStart": run, "preStop": sleep(5) }),
        ),
    ];
    for (graphd, expected) in cases {
        let pod = Cluster::applied(json!({ "graphd": graphd })).template(Graphd);
        assert_eq!(containers(&pod)[0]["lifecycle"], expected);
    }
    let probe = json!({ "tcpSocket": { "port": 9779 }, "failureThreshold": 100 });
    let pod = Cluster::applied(json!({ "storaged": { "startupProbe": probe } })).template(Storaged);
    assert_eq!(containers(&pod)[0]["startupProbe"], probe);
}
