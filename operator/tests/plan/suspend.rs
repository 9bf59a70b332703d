//! Suspending, resuming and deleting a cluster.

use nebula_crds::{
    Attempt,
    Component::{self, Metad, Storaged},
    SpaceDebt,
};
use nebula_operator::{
    desired::RunAs,
    facts::{Claim, PodState},
    plan::{
        Action,
        Severity::{Degraded, Progressing},
    },
};
use serde_json::json;

use crate::cluster::{Cluster, SPACE};

fn deletes_a_workload(cluster: &mut Cluster) -> bool {
    cluster.plan().actions().any(|action| matches!(action, Action::DeleteWorkload { .. }))
}

fn starts_metad(cluster: &mut Cluster) -> bool {
    cluster.plan().actions().any(|it| matches!(it, Action::CreateWorkload { component: Metad, .. }))
}

#[test]
fn a_suspend_waits_while_data_may_be_moving() {
    // What is down, whether a job of ours is on record, and whether the suspend goes on.
    let cases: [(&[Component], _, _); 4] = [
        (&[], false, false),
        (&[Metad], true, false),
        (&[Metad], false, true),
        (&[Storaged], true, true),
    ];
    for (down, has_a_job, goes_on) in cases {
        let mut cluster = Cluster::running(json!({}), 3);
        cluster.lose_metad();
        for component in down {
            (0..3).for_each(|ordinal| cluster.pod(*component, ordinal).state = PodState::Starting);
        }
        let debt =
            SpaceDebt { space: SPACE, attempt: Some(Attempt::default()), ..Default::default() };
        std::sync::Arc::make_mut(&mut cluster.seen.status)
            .ledger
            .spaces
            .extend(has_a_job.then_some(debt));
        cluster.edit(json!({ "suspend": true }));
        assert_eq!(deletes_a_workload(&mut cluster), goes_on, "{down:?}, {has_a_job}");
        if !goes_on {
            cluster.assert_says(Progressing, "Suspending", &["no data is moving"]);
        }
    }
}

#[test]
fn how_the_daemons_ran_is_recorded_before_their_statefulset_goes() {
    let mut cluster = Cluster::running(json!({}), 3);
    cluster.objects(Storaged).workload.as_mut().unwrap().ran_as_root = true;
    cluster.objects(Metad).flag_files.as_mut().unwrap().layout = None;
    cluster.edit(json!({ "suspend": true }));
    let plan = cluster.plan();
    let recorded = plan.actions().map(|action| match action {
        Action::WriteFlagFiles { component, run_as, .. } => (*component, *run_as),
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(recorded), [(Metad, RunAs::Fixed), (Storaged, RunAs::Root)]);
}

#[test]
fn what_may_not_change_while_it_runs_may_not_change_while_suspended() {
    for (edit, domain, what) in [
        (
            json!({ "storaged": { "config": { "data_path": "data/new" } } }),
            "cluster.local",
            "data_path",
        ),
        (json!({ "metad": { "config": { "port": 1234 } } }), "cluster.local", "config.port"),
        (json!({}), "other.example", "cluster domain"),
    ] {
        let mut cluster = Cluster::suspended(json!({}));
        cluster.edit(edit);
        cluster.settings.cluster_domain = domain.into();
        cluster.assert_says(Degraded, "ImmutableSetting", &[what]);
        assert_eq!(cluster.plan().actions().count(), 0);
    }
}

#[test]
fn metad_starts_only_if_a_majority_has_its_volume() {
    for is_made_again in [false, true] {
        for (gone, starts) in [(&[2][..], true), (&[0], true), (&[0, 1], false), (&[1, 2], false)] {
            let mut cluster = Cluster::suspended(json!({}));
            cluster.objects(Metad).flag_files.take_if(|_| is_made_again);
            cluster.objects(Metad).claims.retain(|ordinal, _| !gone.contains(ordinal));
            assert_eq!(starts_metad(&mut cluster), starts, "{gone:?}, {is_made_again}");
        }
    }
    let mut cluster = Cluster::suspended(json!({}));
    cluster.objects(Metad).claims.retain(|ordinal, _| *ordinal == 1);
    cluster.assert_says(Degraded, "MetadVolumesMissing", &["n-metad-[0,2]"]);
}

#[test]
fn a_data_path_reaches_the_daemon_as_typed_or_is_refused() {
    let path = |path: &str| json!({ "storaged": { "config": { "data_path": path } } });
    assert_eq!(Cluster::running(path("data/my graph"), 3).reasons(), [""; 0]);
    let mut new = Cluster::applied(path("data/$(POD_NAME)"));
    new.assert_says(Degraded, "InvalidSpec", &["spec.storaged.config.data_path"]);
    assert!(!starts_metad(&mut new));
    // Its data is under the rewritten path by now.
    assert_eq!(Cluster::running(path("data/$(POD_NAME)"), 3).reasons(), [""; 0]);
}

#[test]
fn deleting_a_cluster_leaves_the_claims_that_it_never_used() {
    // All claims are older than the cluster, which took those of its three ordinals into use.
    let mut cluster = Cluster::suspended(json!({ "enablePVReclaim": true }));
    cluster.created_at(cluster.seen.now);
    for component in [Metad, Storaged] {
        let earlier = Claim { membership: None, ..cluster.data_claim(component, 0).clone() };
        cluster
            .objects(component)
            .claims
            .insert(7, [(format!("{component}-data"), Box::new(earlier))].into_iter().collect());
    }
    (cluster.seen.lifecycle.deleting, cluster.seen.lifecycle.has_finalizer) = (true, true);
    let plan = cluster.plan();
    let deleted = plan.actions().filter_map(|action| match action {
        Action::DeleteClaim { claim, .. } => Some(claim.ordinal),
        _ => None,
    });
    assert_eq!(Vec::from_iter(deleted), [0, 1, 2, 0, 1, 2]);
}
