//! Deleting a backup, also beside others that are being written or read.

use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::TryStreamExt;
use nebula_operator::store::{Cause, Store};
use object_store::{
    ObjectStore, ObjectStoreExt,
    local::LocalFileSystem,
    memory::InMemory,
    throttle::{ThrottleConfig, ThrottledStore},
};
use tokio::time::sleep;

use crate::volumes::{Volume, delete, files_under, noise, restore, store_of};

#[tokio::test]
async fn deleting_in_any_order_leaves_the_others_whole_and_at_last_nothing() {
    for order in [[0, 1, 2], [1, 0, 2], [2, 0, 1]] {
        let (objects, volume) =
            (Arc::new(InMemory::new()), Volume::with(&[("kept.sst", noise(9, 100))]));
        let (store, neighbour) =
            (store_of(objects.clone(), "nebula"), store_of(objects.clone(), "nebula-2"));
        volume.back_up(&neighbour, "theirs").await.unwrap();
        let mut left = std::collections::BTreeMap::new();
        for index in 0..3 {
            volume.write("changing.sst", &noise(index, 200));
            volume.back_up(&store, &index.to_string()).await.unwrap();
            left.insert(index, volume.files());
        }
        for index in order {
            assert!(delete(&store, &index.to_string()).await.unwrap() >= 200);
            left.remove(&index);
            for (other, files) in &left {
                assert_eq!(restore(&store, &other.to_string()).await.unwrap(), *files);
            }
        }
        assert_eq!(
            objects.list(Some(&"db/nebula".into())).try_collect::<Vec<_>>().await.unwrap(),
            []
        );
        neighbour.verify("theirs").await.unwrap();
    }
}

/// A client of the same objects, whose calls each take their own time.
fn slow_client(objects: &Arc<InMemory>, rng: &mut fastrand::Rng) -> Store {
    let mut time = || Duration::from_millis(rng.u64(1..200));
    let config = ThrottleConfig {
        wait_delete_per_call: time(),
        wait_get_per_call: time(),
        wait_list_per_call: time(),
        wait_list_with_delimiter_per_call: time(),
        wait_put_per_call: time(),
        ..ThrottleConfig::default()
    };
    store_of(Arc::new(ThrottledStore::new(objects.clone(), config)), "nebula")
}

/// Deletes the only backup while a second, which counts on its pieces, is taken. Returns whether the
/// second is whole.
async fn race_with_a_backup(seed: u64, locks: bool) -> bool {
    let (objects, rng) = (Arc::new(InMemory::new()), &mut fastrand::Rng::with_seed(seed));
    let (store, volume) =
        (store_of(objects.clone(), "nebula"), Volume::with(&[("1.sst", noise(1, 100))]));
    volume.back_up(&store, "1").await.unwrap();
    let (writer, cleaner, delay) =
        (slow_client(&objects, rng), slow_client(&objects, rng), rng.u64(..1000));
    let cleanup = async {
        sleep(Duration::from_millis(delay)).await;
        if locks { delete(&cleaner, "1").await } else { cleaner.delete_backup("1").await }.unwrap()
    };
    let (taken, _) = tokio::join!(volume.back_up(&writer, "2"), cleanup);
    taken.is_ok() && restore(&store, "2").await == Ok(volume.files())
}

#[tokio::test(start_paused = true)]
async fn a_cleanup_takes_nothing_from_a_running_backup() {
    let mut broken_without_locks = 0;
    for seed in 0..200 {
        assert!(race_with_a_backup(seed, true).await, "seed {seed}");
        broken_without_locks += u32::from(!race_with_a_backup(seed, false).await);
    }
    assert!(broken_without_locks > 0, "these seeds do not reach the race");
}

#[tokio::test(start_paused = true)]
async fn a_cleanup_takes_nothing_from_a_running_restore() {
    for (seed, deleted) in (0..100).flat_map(|seed| [(seed, "1"), (seed, "2")]) {
        let (objects, rng) = (Arc::new(InMemory::new()), &mut fastrand::Rng::with_seed(seed));
        let (store, volume) =
            (store_of(objects.clone(), "nebula"), Volume::with(&[("1.sst", noise(1, 100))]));
        volume.back_up(&store, "1").await.unwrap();
        volume.write("2.sst", &noise(2, 100));
        volume.back_up(&store, "2").await.unwrap();
        let (reader, cleaner) = (slow_client(&objects, rng), slow_client(&objects, rng));
        // Even the backup that is being read may be deleted, once the restore has its lock.
        let cleanup = async {
            sleep(Duration::from_millis(rng.u64(if deleted == "2" { 200..600 } else { 0..600 })))
                .await;
            delete(&cleaner, deleted).await.unwrap()
        };
        let (restored, freed) = tokio::join!(restore(&reader, "2"), cleanup);
        assert_eq!(
            (restored, freed),
            (Ok(volume.files()), if deleted == "2" { 100 } else { 0 }),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn no_piece_goes_while_any_list_cannot_be_read() {
    let (objects, volume) = (Arc::new(InMemory::new()), Volume::with(&[("1.sst", noise(1, 100))]));
    let store = store_of(objects.clone(), "nebula");
    for name in ["1", "2"] {
        volume.back_up(&store, name).await.unwrap();
    }
    objects.put(&"db/nebula/v1/backups/2/metad.jsonl".into(), "{".into()).await.unwrap();

    assert_eq!(delete(&store, "1").await.unwrap_err().cause, Cause::Damaged);
    assert_eq!(delete(&store, "2").await.unwrap(), 111);
}

#[tokio::test]
async fn what_a_lost_operator_has_left_expires() {
    let (folder, volume) =
        (tempfile::tempdir().unwrap(), Volume::with(&[("1.sst", noise(1, 100))]));
    let store =
        store_of(Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap()), "nebula");
    volume.checkpoint("unfinished");
    store.upload("unfinished", "metad", "", &volume.paths()).await.unwrap();
    assert_eq!(
        delete(&store, "other").await.unwrap(),
        0,
        "a backup that may go on has lost pieces"
    );

    fs::write(folder.path().join("db/nebula/v1/locks/use-lost-upload"), "").unwrap();
    for name in files_under(folder.path()).keys() {
        let file = fs::File::options().write(true).open(folder.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(8 * 24)).unwrap();
    }
    assert_eq!(delete(&store, "other").await.unwrap(), 111);
    assert_eq!(files_under(folder.path()).len(), 0);
}
