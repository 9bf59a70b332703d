//! The spec of a restored cluster.

use nebula_operator::{
    restore::spec_of,
    store::{Cause, Contents, Member},
    transfer::saved_spec,
};
use serde_json::{Value, json};

fn source() -> Value {
    let claim =
        json!({ "storageClassName": "old", "resources": { "requests": { "storage": "1Gi" } } });
    json!({
        "nodeSelector": { "pool": "old" },
        "metad": { "image": "metad", "dataVolumeClaim": claim, "config": { "zone_list": "a,b" } },
        "storaged": { "image": "storaged", "dataVolumeClaims": [claim], "logVolumeClaim": claim, "nodeSelector": { "disk": "ssd" } },
        "graphd": { "image": "graphd" },
    })
}

fn restored(spec: Value, mut restore: Value) -> Result<Value, (Cause, String)> {
    let member = |name: &str, zone: Option<&str>| Member {
        name: name.into(),
        zone: zone.map(Into::into),
        data_paths: 1,
        ..Member::default()
    };
    let contents = Contents {
        spec,
        members: vec![member("metad", None), member("storaged-0", Some("a"))],
        ..Contents::default()
    };
    restore["config"] = json!({ "clusterName": "old", "backupName": "latest" });
    let outcome = spec_of(&contents, &serde_json::from_value(restore).unwrap(), "new");
    outcome.map(|(spec, _)| spec).map_err(|problem| (problem.cause, problem.message))
}

#[test]
fn placement_class_zones_and_resources_can_be_replaced() {
    assert_eq!(restored(source(), json!({})), Ok(source()));
    let resources = json!({ "limits": { "memory": "2Gi" } });
    let changes = json!({
        "nodeSelector": { "rack": "7" },
        "storageClassName": "new",
        "zones": { "a": "east" },
        "overrides": { "storaged": { "resources": resources } },
    });
    let spec = restored(source(), changes).unwrap();
    assert_eq!(
        (&spec["nodeSelector"], &spec["storaged"]["nodeSelector"]),
        (&json!({ "rack": "7" }), &Value::Null)
    );
    assert_eq!(
        (spec.to_string().matches(r#""new""#).count(), &spec["storaged"]["resources"]),
        (3, &resources)
    );
    assert_eq!(spec["metad"]["config"]["zone_list"], "east,b");
}

#[test]
fn a_cluster_that_could_not_run_on_the_files_is_refused() {
    let claim = &source()["metad"]["dataVolumeClaim"];
    for (change, words) in [
        (
            json!({ "overrides": { "storaged": { "dataVolumeClaims": [claim, claim] } } }),
            "number cannot change",
        ),
        (
            json!({ "overrides": { "metad": { "dataVolumeClaim": null } } }),
            "outside its data volume claims",
        ),
        (
            json!({ "overrides": { "metad": { "config": { "zone_list": null } } } }),
            "zone mode cannot",
        ),
        (json!({ "overrides": { "metad": { "replicas": 2 } } }), "must be odd"),
        (
            json!({ "overrides": { "graphd": { "config": { "enable_graph_ssl": true } } } }),
            "overrides.sslCerts",
        ),
        (json!({ "overrides": { "suspend": true } }), "suspended"),
        (json!({ "zones": { "a": "b", "b": "a" } }), "a name of its own"),
        (json!({ "zones": { "c": "d" } }), "no zone `c`"),
    ] {
        let (cause, message) = restored(source(), change).unwrap_err();
        assert!(cause == Cause::InvalidSpec && message.contains(words), "{message}");
    }
    for spec in
        [json!(null), json!([]), json!({ "metad": 7 }), json!({ "metad": { "config": [] } })]
    {
        assert_eq!(
            restored(spec, json!({ "storageClassName": "x" })).unwrap_err().0,
            Cause::Damaged
        );
    }
}

#[test]
fn passwords_stay_out_of_the_store_and_are_named() {
    let mut spec = source();
    let secrets = json!({
        "console": { "password": "sesame" },
        "paused": true,
        "graphd": { "env": [{ "name": "KEY", "value": "sesame" }], "config": { "ldap_bind_password": "sesame" }, "labels": {} },
    });
    json_patch::merge(&mut spec, &secrets);
    let (saved, warning) = saved_spec::filter(&spec);
    assert!(!saved.to_string().contains("sesame"), "{saved}");
    assert!(warning.unwrap().ends_with(": console, graphd.env, graphd.config.ldap_bind_password"));
}

#[test]
fn a_restored_cluster_checks_passwords_and_gets_no_secret_from_the_store() {
    let (mut spec, secret) = (source(), json!({ "name": "theirs", "key": "password" }));
    spec["auth"] = json!({ "rootPasswordSecret": secret, "users": [{ "name": "a", "passwordSecret": secret }] });
    assert!(saved_spec::filter(&spec).1.unwrap().ends_with("auth.rootPasswordSecret, auth.users"));
    assert_eq!(restored(spec, json!({})).unwrap()["auth"], json!({}));
}
