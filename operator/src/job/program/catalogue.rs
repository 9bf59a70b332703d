//! Copies a running metad's database, as it would be found after a crash.
//!
//! metad has no call that saves its own database alone. Those that save it also block every
//! storaged, one after another, and leave them blocked if metad dies meanwhile.
//!
//! RocksDB only ever appends to its logs, and deletes a file only after a change to its MANIFEST.
//! So a copy is whole if the MANIFEST was the same before and after it.

use std::{fs, io, path::Path, time::Duration};

use nebula_meta_client::{
    Client, Host,
    proto::{Empty, PartitionRef, ReplicaStatesRequest},
};

use super::checkpoint::failed;
use crate::{
    job::task::Checkpoint,
    store::{Problem, checkpoint_folder, remove_checkpoints},
};

const CATCH_UP_TIME: Duration = Duration::from_secs(60);
pub(super) const MOST_TRIES: usize = 10;

pub(super) async fn copy(
    client: &Client,
    order: &Checkpoint,
    data_path: &Path,
) -> Result<(), Problem> {
    let own = order.metads.iter().find(|metad| metad.ordinal == order.own_metad);
    let own = own.ok_or_else(|| failed("the Job's metad is not a member"))?.host();
    let caught_up = tokio::time::timeout(CATCH_UP_TIME, catch_up(client, &own)).await;
    caught_up.map_err(|_| failed(format_args!("{own} does not catch up with the leader")))??;

    let (database, copy) =
        (data_path.join("nebula/0"), checkpoint_folder(data_path, "0", &order.backup));
    let mut last_error = io::Error::other("it changed each time that it was copied");
    for _ in 0..MOST_TRIES {
        remove_checkpoints(&[data_path.into()], &order.backup)?;
        match try_copy(&database, &copy) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            // metad has deleted a file since it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => last_error = error,
            Err(error) => return Err(Problem::on_volume(&database, error)),
        }
    }
    Err(Problem::on_volume(&database, last_error))
}

/// Waits until `own` has applied all that the leader has now. It usually is the leader.
async fn catch_up(client: &Client, own: &Host) -> Result<(), Problem> {
    let committed = async |host: Option<Host>| {
        let request = ReplicaStatesRequest { host, partitions: vec![PartitionRef::default()] };
        let states = client.get_replica_states(request).await.map_err(failed)?.states;
        Ok::<_, Problem>(states.first().filter(|it| it.voting).map(|it| it.committed))
    };
    let leader = client.get_topology(Empty {}).await.map_err(failed)?.leader;
    let goal = committed(leader).await?.ok_or_else(|| failed("the meta leader has stopped"))?;
    while committed(Some(own.clone())).await? < Some(goal) {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Returns whether the copy is whole.
fn try_copy(database: &Path, copy: &Path) -> io::Result<bool> {
    fs::create_dir_all(copy.join("data"))?;
    fs::create_dir_all(copy.join("wal/0"))?;
    take_files(database, |file, is_final| {
        let (from, to) = (database.join(file), copy.join(file));
        if is_final { fs::hard_link(from, to) } else { fs::copy(from, to).map(drop) }
    })
}

/// Gives `take` the path of each file within `database`, and whether that file is final or may still
/// grow. Returns whether they make a whole database, if each was taken as it then was.
pub(super) fn take_files(
    database: &Path,
    mut take: impl FnMut(&str, bool) -> io::Result<()>,
) -> io::Result<bool> {
    let data = database.join("data");
    let manifest = || {
        let name = fs::read_to_string(data.join("CURRENT"))?;
        io::Result::Ok((fs::metadata(data.join(name.trim()))?.len(), name))
    };
    let before = manifest()?;
    for name in names_in(&data)? {
        let is_final = name.ends_with(".sst");
        if is_final || name.ends_with(".log") || name == "CURRENT" || name == before.1.trim() {
            take(&format!("data/{name}"), is_final)?;
        }
    }
    let is_whole = manifest()? == before;

    // Raft's log comes second, so that it has every entry that the database has applied.
    let segments = names_in(&database.join("wal/0"))?;
    for name in &segments {
        take(&format!("wal/0/{name}"), Some(name) != segments.last())?;
    }
    Ok(is_whole)
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let names =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
