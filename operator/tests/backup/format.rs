//! What is sent, and what comes back.

use std::{fs, path::Path, sync::Arc};

use nebula_crds::NebulaRestoreSpec;
use nebula_operator::{
    restore::spec_of,
    store::{Cause, PIECE_BYTES, remove_checkpoints},
};
use object_store::{ObjectStoreExt, memory::InMemory};
use sha2::{Digest, Sha256};

use crate::volumes::{Volume, files_under, noise, restore, store_of};

/// The folder `format-1` was written by the first release with backups. It must never be changed.
#[tokio::test]
async fn a_backup_of_format_1_is_still_read() {
    let objects = Arc::new(InMemory::new());
    for (name, content) in
        files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/backup/format-1"))
    {
        objects.put(&name.into(), content.into()).await.unwrap();
    }
    // One file begins with a whole piece of zeros, which is left out of the repository.
    let zeros = vec![0; 8 << 20];
    let name = format!("{:x}", Sha256::digest(&zeros));
    objects
        .put(&format!("db/nebula/v1/pieces/{}/{name}", &name[..2]).into(), zeros.clone().into())
        .await
        .unwrap();
    let store = store_of(objects, "nebula");

    let contents = store.verify("latest").await.unwrap();
    let target = tempfile::tempdir().unwrap();
    let paths = ["first", "second"].map(|name| target.path().join(name));
    store.download(&contents.name, "storaged-0", &paths).await.unwrap();

    assert_eq!(
        (&*contents.name, &*contents.nebula_version),
        ("2026-12-29-030000-0a1b2c3d", "3.8.0")
    );
    assert_eq!(contents.members[1].zone.as_deref(), Some("zone-a"));
    let files = files_under(target.path());
    assert!(
        files["first/nebula/1/data/000007.sst"] == [&zeros[..], b"and a second piece"].concat()
    );
    assert_eq!(files["second/nebula/1/wal/2/0000000000000000001.wal"], b"a raft log");
    assert_eq!((files.len(), files["first/nebula/1/data/000009.log"].len()), (5, 0));
    assert_eq!(restore(&store, "latest").await.unwrap()["000003.log"], b"the catalogue");
    let (spec, warning) = spec_of(&contents, &NebulaRestoreSpec::default(), "new").unwrap();
    assert_eq!((spec, warning), (contents.spec, None));
}

#[tokio::test]
async fn files_of_any_size_come_back() {
    let piece = usize::try_from(PIECE_BYTES).unwrap();
    let volume = Volume::with(&[
        ("empty.log", vec![]),
        ("whole.sst", noise(1, piece)),
        ("over.sst", noise(2, piece + 1)),
    ]);
    let store = store_of(Arc::new(InMemory::new()), "nebula");
    volume.back_up(&store, "one").await.unwrap();
    assert!(restore(&store, "one").await.unwrap() == volume.files());
}

#[tokio::test]
async fn only_what_the_store_lacks_is_sent_whatever_a_file_is_named() {
    let store = store_of(Arc::new(InMemory::new()), "nebula");
    let volume = Volume::with(&[("1.sst", noise(1, 1000))]);
    volume.back_up(&store, "1").await.unwrap();
    volume.write("2.sst", &noise(2, 300));
    assert_eq!(volume.back_up(&store, "2").await.unwrap(), 300);

    // After a rebuild, the same names and sizes hold other rows, and the same rows have other names.
    let rebuilt = Volume::with(&[("1.sst", noise(3, 1000)), ("9.sst", noise(2, 300))]);
    let time = fs::metadata(volume.database().join("1.sst")).unwrap().modified().unwrap();
    fs::File::options()
        .write(true)
        .open(rebuilt.database().join("1.sst"))
        .unwrap()
        .set_modified(time)
        .unwrap();
    assert_eq!(rebuilt.back_up(&store, "3").await.unwrap(), 1000);

    assert_eq!(restore(&store, "2").await.unwrap(), volume.files());
    assert_eq!(restore(&store, "latest").await.unwrap(), rebuilt.files());
}

#[tokio::test]
async fn a_backup_exists_only_once_it_is_whole() {
    let store = store_of(Arc::new(InMemory::new()), "nebula");
    let volume = Volume::with(&[]);
    volume.back_up(&store, "1").await.unwrap();
    store.write_draft(&volume.checkpoint("2")).await.unwrap();
    remove_checkpoints(&volume.paths(), "2").unwrap();
    store.upload("2", "metad", "", &volume.paths()).await.unwrap();

    assert_eq!(store.commit("2").await.unwrap_err().cause, Cause::CheckpointMissing);
    assert_eq!(store.find("latest").await.unwrap().name, "1");
    assert_eq!(store.list_backups().await.unwrap().len(), 1);
}

#[test]
fn no_name_makes_a_cleanup_delete_more_than_its_checkpoints() {
    let volume = Volume::with(&[]);
    volume.checkpoint("other");
    let before = files_under(&volume.paths()[0]);
    for name in ["", ".", "..", "../data", "other/"] {
        assert!(remove_checkpoints(&volume.paths(), name).is_err(), "{name}");
    }
    assert_eq!(files_under(&volume.paths()[0]), before);
}
