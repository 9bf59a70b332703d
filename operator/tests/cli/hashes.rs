//! A pod restarts when its hashes differ from its spec's, so an operator that hashed one spec
//! differently would restart every user's pods. Never change these values or `rich.yaml`.

use std::path::PathBuf;

use nebula_crds::Component;
use nebula_operator::{cli::read_clusters, desired::Settings, render};

#[test]
fn the_hashes_of_a_spec_never_change() {
    let cluster = &read_clusters(&[PathBuf::from("tests/cli/rich.yaml")], "default").unwrap()[0];
    let desired = render::prepare(cluster, &Settings::default(), Some("certificates")).unwrap();

    let hashes = Component::ALL.map(|component| {
        let wanted = &desired.components[component];
        format!("{component} {} {}", wanted.restart_hash, wanted.placement_hash)
    });
    assert_eq!(
        hashes,
        [
            "metad 839390be5057332c ffc4533396014bc6",
            "storaged 39468d367a4485bb b27deef21de4c873",
            "graphd d4aa08d85db15531 f3d184677f9156d7"
        ]
    );
}
