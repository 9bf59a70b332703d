//! Stores whose content has been changed, by accident or on purpose.

use std::sync::Arc;

use futures::TryStreamExt;
use nebula_operator::store::{Cause, Store};
use object_store::{ObjectStore, ObjectStoreExt, memory::InMemory, path::Path};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::volumes::{Volume, noise, restore, store_of};

const LIST: &str = "db/nebula/v1/backups/one/metad.jsonl";
const MANIFEST: &str = "db/nebula/v1/backups/one/manifest.json";

async fn backed_up(volume: &Volume) -> (Arc<InMemory>, Store) {
    let objects = Arc::new(InMemory::new());
    let store = store_of(objects.clone(), "nebula");
    volume.back_up(&store, "one").await.unwrap();
    (objects, store)
}

async fn read(objects: &InMemory, path: &Path) -> Vec<u8> {
    objects.get(path).await.unwrap().bytes().await.unwrap().into()
}

#[tokio::test]
async fn each_object_that_is_missing_cut_grown_or_altered_is_named() {
    let (objects, store) = backed_up(&Volume::with(&[("000012.sst", noise(1, 500))])).await;
    let all: Vec<_> = objects.list(None).try_collect().await.unwrap();
    assert_eq!(all.len(), 4, "two pieces, a list and a manifest");
    for object in all {
        let (path, intact) = (&object.location, read(&objects, &object.location).await);
        let mut altered = intact.clone();
        altered[intact.len() / 2] ^= 1;
        let (cut, grown) = (intact[..intact.len() / 2].to_vec(), [&intact[..], b"x"].concat());
        for content in [None, Some(cut), Some(grown), Some(altered)] {
            let is_gone = content.is_none() && path.as_ref() == MANIFEST;
            match content {
                Some(content) => drop(objects.put(path, content.into()).await.unwrap()),
                None => objects.delete(path).await.unwrap(),
            }
            for problem in
                [restore(&store, "one").await.unwrap_err(), store.verify("one").await.unwrap_err()]
            {
                assert_eq!(
                    problem.cause,
                    if is_gone { Cause::BackupNotFound } else { Cause::Damaged }
                );
                assert!(is_gone || problem.message.contains(path.as_ref()), "{problem}");
                assert!(
                    object.size != 500 || problem.message.contains("data/000012.sst"),
                    "{problem}"
                );
            }
        }
        objects.put(path, intact.into()).await.unwrap();
    }
    store.verify("one").await.unwrap();
}

#[tokio::test]
async fn the_next_backup_sends_a_missing_or_cut_piece_again() {
    let volume = Volume::with(&[("1.sst", noise(1, 500)), ("2.sst", noise(2, 600))]);
    let (objects, store) = backed_up(&volume).await;
    for piece in
        objects.list(Some(&"db/nebula/v1/pieces".into())).try_collect::<Vec<_>>().await.unwrap()
    {
        match piece.size {
            500 => objects.delete(&piece.location).await.unwrap(),
            600 => drop(objects.put(&piece.location, "cut".into()).await.unwrap()),
            _ => {}
        }
    }
    assert_eq!(volume.back_up(&store, "two").await.unwrap(), 1100);
    assert_eq!(restore(&store, "one").await.unwrap(), volume.files());
}

/// Rewrites the list, with checksums that match, as anyone who can write to the store could.
async fn forge(objects: &InMemory, change: Value) {
    let mut file: Value = serde_json::from_slice(&read(objects, &LIST.into()).await).unwrap();
    json_patch::merge(&mut file, &change);
    let mut backup = serde_json::from_slice::<Value>(&read(objects, &MANIFEST.into()).await)
        .unwrap()["backup"]
        .take();
    let digest = |value: &Value| format!("{:x}", Sha256::digest(value.to_string()));
    backup["members"][0]["list"] = json!(digest(&file));
    let manifest = json!({ "format": 1, "sha256": digest(&backup), "backup": backup });
    objects.put(&LIST.into(), file.to_string().into()).await.unwrap();
    objects.put(&MANIFEST.into(), manifest.to_string().into()).await.unwrap();
}

#[tokio::test]
async fn a_forged_list_writes_nothing_outside_a_databases_folders() {
    let paths = [
        "/etc/passwd",
        "../out",
        "nebula/0/data/../../../../out",
        "nebula/../data/x",
        "nebula/0/data/",
        "cluster.id",
        "nebula/0/data/a\nb",
        "",
    ];
    let changes = paths.map(|path| json!({ "path": path })).into_iter();
    for change in changes.chain([
        json!({ "dataPath": 1 }),
        json!({ "size": u64::MAX }),
        json!({ "pieces": ["../x"] }),
    ]) {
        let ((objects, store), target) =
            (backed_up(&Volume::with(&[])).await, tempfile::tempdir().unwrap());
        forge(&objects, change.clone()).await;
        let problem =
            store.download("one", "metad", &[target.path().join("a/b/c")]).await.unwrap_err();
        assert_eq!(problem.cause, Cause::Damaged, "{change}");
        assert_eq!(std::fs::read_dir(target.path()).unwrap().count(), 0, "{change}");
    }
    let (objects, store) = backed_up(&Volume::with(&[])).await;
    forge(&objects, json!({ "path": "nebula/0/data/other" })).await;
    assert!(
        restore(&store, "one").await.unwrap().contains_key("other"),
        "the forgery itself is at fault"
    );
}

#[tokio::test]
async fn a_later_format_is_told_from_damage() {
    let (objects, store) = backed_up(&Volume::with(&[])).await;
    objects.put(&MANIFEST.into(), r#"{"format": 2}"#.into()).await.unwrap();
    let problem = store.find("latest").await.unwrap_err();
    assert_eq!(
        (problem.cause, problem.message.ends_with("upgrade it")),
        (Cause::UnknownFormat, true)
    );
}
