//! Specs that are carried out with a warning.

use nebula_crds::Component::{Metad, Storaged};
use nebula_operator::{plan::Severity::Notice, render::logs::Rotation};
use serde_json::{Value, json};

use crate::cluster::{Cluster, claim};

fn version(tag: &str) -> Value {
    let pods = json!({ "version": tag });
    json!({ "metad": pods, "storaged": pods, "graphd": pods })
}

#[test]
fn each_risky_spec_gets_its_notice_and_no_other() {
    let logs =
        |rotation| json!({ "storaged": { "logVolumeClaim": claim("1Gi") }, "logRotate": rotation });
    let cases = [
        (json!({ "graphd": { "version": "v3.6.0" } }), "VersionsDiffer", "graphd v3.6.0"),
        (json!({ "metad": { "version": null } }), "VersionNotPinned", "of metad is"),
        (version("nightly"), "VersionNotPinned", "metad, storaged, graphd"),
        (logs(Value::Null), "LogVolumeWillFill", "set spec.logRotate"),
        (logs(json!({ "size": "200M" })), "LogVolumeWillFill", "lower spec.logRotate.size"),
        (json!({ "metad": { "dataVolumeClaim": claim("256Mi") } }), "VolumeTooSmall", "256Mi"),
        (
            json!({ "storaged": { "config": { "minimum_reserved_bytes": 20_u64 << 30 } } }),
            "VolumeTooSmall",
            "storaged-data-n-storaged-[0-2]",
        ),
    ];
    for (spec, reason, word) in cases {
        let mut cluster = Cluster::running(spec, 3);
        cluster.assert_says(Notice, reason, &[word]);
        assert_eq!(cluster.reasons(), [reason]);
    }
}

#[test]
fn default_rotation_fits_a_small_log_volume() {
    for (volume, most) in [("500Mi", 500 << 20), ("100Gi", 3 * 6 * (200 << 20))] {
        let spec = json!({ "storaged": { "logVolumeClaim": claim(volume) }, "logRotate": {} });
        let mut cluster = Cluster::running(spec, 3);
        let rotation = Rotation::of(&cluster.desired().spec, Storaged).unwrap();
        assert!((most / 3..=most).contains(&(3 * rotation.bytes_kept())), "{rotation:?}");
        assert_eq!(cluster.reasons(), [""; 0]);
    }
}

#[test]
fn a_change_of_version_says_what_the_vendor_supports() {
    for (from, crosses_3_6) in [("v3.5.0", true), ("v3.6.0", false)] {
        let mut cluster = Cluster::running(version(from), 3);
        cluster.edit(version("v3.8.0"));
        cluster.assert_says(Notice, "VersionChanging", &[from, "spec.suspend"]);
        let mut messages = cluster.plan().reasons.into_iter().map(|reason| reason.to_string());
        assert_eq!(messages.any(|message| message.contains("Full-text")), crosses_3_6);
    }
}

#[test]
fn a_data_volume_of_one_gibibyte_has_room_beyond_the_reserve() {
    let mut cluster = Cluster::running(json!({ "metad": { "dataVolumeClaim": claim("1Gi") } }), 3);
    assert_eq!(cluster.reasons(), [""; 0]);
    for component in [Metad, Storaged] {
        let file = nebula_operator::desired::flags::file(&cluster.desired().spec, component);
        assert!(file.contains("--minimum_reserved_bytes=268435456\n"), "{file}");
    }
}
