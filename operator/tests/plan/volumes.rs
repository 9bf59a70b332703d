//! A spec and volumes that disagree.

use nebula_crds::Component::{Metad, Storaged};
use nebula_operator::{
    facts::PodState,
    plan::{
        Action,
        Severity::{Degraded, Notice},
    },
    render::DisruptionBudget::Members,
};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SPACE, claim};

const GI: u64 = 1 << 30;

fn change() -> Value {
    json!({ "config": { "num_io_threads": 2 } })
}

#[test]
fn data_that_goes_with_its_pod_is_named_however_it_got_there() {
    let mounted = |volume: Value| {
        let mount = json!({ "name": "own", "mountPath": "/usr/local/nebula/data" });
        json!({ "dataVolumeClaims": null, "volumes": [volume], "volumeMounts": [mount] })
    };
    let cases = [
        (json!({ "dataVolumeClaims": null }), true),
        (json!({ "config": { "data_path": "data/storage,data2/storage" } }), true),
        (json!({ "config": { "data_path": "/usr/local/nebula/data/other" } }), false),
        (mounted(json!({ "name": "own", "emptyDir": {} })), true),
        (mounted(json!({ "name": "own", "hostPath": { "path": "/mnt" } })), false),
    ];
    for (storaged, is_temporary) in cases {
        let mut cluster = Cluster::running(json!({ "storaged": storaged }), 3);
        assert_eq!(
            cluster.reasons(),
            Vec::from_iter(is_temporary.then_some("TemporaryData")),
            "{storaged}"
        );
    }
}

#[test]
fn a_pod_is_not_stopped_with_the_last_copy_on_it() {
    let temporary = json!({ "storaged": { "dataVolumeClaims": null } });
    for (copies, stops) in [(1, vec![]), (3, vec!["storaged-2"])] {
        let mut cluster = Cluster::running(temporary.clone(), copies);
        cluster.edit(json!({ "storaged": change() }));
        cluster.write_template(Storaged);
        assert_eq!(cluster.stops(), stops);
        assert_eq!(cluster.reasons().contains(&"RestartWouldLoseData"), copies == 1);
        let shuts =
            Action::WriteBudget { component: Storaged, budget: Members { min_available: 3 } };
        assert_eq!(cluster.plan().actions().any(|action| *action == shuts), copies == 1);
    }

    // An emptyDir outlasts a crash, so replacing all the crashing pods would lose every copy.
    let mut cluster = Cluster::running(temporary, 3);
    cluster.edit(json!({ "storaged": change() }));
    cluster.write_template(Storaged);
    for ordinal in 0..3 {
        let pod = cluster.pod(Storaged, ordinal);
        (pod.ready, pod.state) = (false, PodState::Crashing("ran out of memory".into()));
    }
    assert_eq!(cluster.stops(), [""; 0]);
    cluster.assert_says(Degraded, "RestartWouldLoseData", &["n-storaged-0"]);
}

#[test]
fn a_lone_metad_is_not_stopped_with_the_catalogue_on_it() {
    for (replicas, stops) in [(1, vec![]), (3, vec!["metad-2"])] {
        let metad = json!({ "replicas": replicas, "dataVolumeClaim": null });
        let mut cluster = Cluster::running(json!({ "metad": metad }), 3);
        cluster.edit(json!({ "metad": change() }));
        cluster.write_template(Metad);
        assert_eq!(cluster.stops(), stops);
    }
}

#[test]
fn a_cluster_made_again_does_not_start_without_its_data_claims() {
    let two = json!({ "storaged": { "dataVolumeClaims": [claim("10Gi"), claim("10Gi")] } });
    for (edit, left_out) in [
        (json!({ "storaged": { "dataVolumeClaims": null } }), "storaged-data-n-storaged-[0-2]"),
        (
            json!({ "storaged": { "dataVolumeClaims": [claim("10Gi")] } }),
            "storaged-data-1-n-storaged-[0-2]",
        ),
        (json!({ "metad": { "dataVolumeClaim": null } }), "metad-data-n-metad-[0-2]"),
    ] {
        let mut cluster = Cluster::running(two.clone(), 3);
        for component in [Metad, Storaged] {
            let objects = cluster.objects(component);
            (objects.workload, objects.pods, objects.flag_files) = Default::default();
        }
        cluster.edit(edit);
        cluster.assert_says(Degraded, "DataVolumesLeftOut", &[left_out]);
        assert_eq!(cluster.plan().actions().count(), 0);
    }
}

#[test]
fn a_claim_that_someone_else_changed_holds_nothing_up() {
    let mut spec = claim("10Gi");
    spec["storageClassName"] = json!("fast");
    let running = || Cluster::running(json!({ "storaged": { "dataVolumeClaims": [spec] } }), 3);
    for (requested, capacity, class) in [(15, 15, "fast"), (15, 10, "fast"), (10, 10, "restored")] {
        let mut cluster = running();
        let claim = cluster.data_claim(Storaged, 1);
        (claim.requested, claim.capacity) = (requested * GI, capacity * GI);
        claim.class = Some(class.into());
        cluster.assert_says(Notice, "VolumesDiffer", &["storaged-data-n-storaged-1"]);
        assert_eq!(cluster.reasons(), ["VolumesDiffer"]);
    }

    // A volume that is larger than its claim asked for need not grow.
    let mut cluster = running();
    (0..3).for_each(|ordinal| cluster.data_claim(Storaged, ordinal).capacity = 100 * GI);
    cluster.edit(json!({ "storaged": { "dataVolumeClaims": [claim("20Gi")] } }));
    assert_eq!(cluster.reasons(), [""; 0]);
}

#[test]
fn the_room_for_a_drain_leaves_out_the_reserve() {
    // Each of three hosts would hold six copies, 8.85 GiB in all, under nine tenths of 10 GiB.
    for (reserve, fits) in [(0, true), (256 << 20, false)] {
        let storaged = json!({ "replicas": 4, "config": { "minimum_reserved_bytes": reserve } });
        let mut cluster = Cluster::running(json!({ "storaged": storaged }), 3);
        for (&(_, ordinal), copies) in cluster.raft.iter().filter(|(key, _)| key.0 == Storaged) {
            let bytes = copies.len() as u64 * (GI * 885 / 600);
            cluster.seen.extra.sizes.insert((SPACE, ordinal), bytes);
        }
        cluster.edit(json!({ "storaged": { "replicas": 3 } }));
        assert_eq!(!cluster.reasons().contains(&"NotEnoughRoom"), fits);
    }
}
