//! Real files on the daemons' volumes, laid out as NebulaGraph's are, for backups to copy.
//!
//! A storaged's checkpoint links whatever a test has put in `nebula/<space>/data`, and its `CURRENT`
//! lists the partitions. A metad keeps the catalogue in its database's log.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use super::StandIn;
use crate::{Addr, Checkpoint, Daemon, Model, Role};

const CATALOGUE: &str = "nebula/0/data/000001.log";

#[derive(Debug, Default)]
pub(super) struct Files {
    /// Each daemon's role and data paths.
    daemons: BTreeMap<Addr, (Role, Vec<PathBuf>)>,
    checkpoints_written: usize,
    /// How many calls had been made, and how many daemons started, when the catalogue was written.
    catalogue_as_of: (usize, u64),
}

impl StandIn {
    /// Gives a daemon that is about to start these folders as its data paths. If its volume is new to
    /// the model, it starts with whatever a restore has put there.
    pub fn keep_files(&self, daemon: &Daemon, data_paths: Vec<PathBuf>) -> io::Result<()> {
        let (Some(volume), Some(first)) = (&daemon.volume, data_paths.first()) else {
            return Ok(());
        };
        self.with_model(|model| match daemon.role {
            _ if model.has_used(volume) => Ok(()),
            Role::Meta if first.join(CATALOGUE).exists() => {
                Ok(model
                    .load_catalogue_onto(volume, &fs::read_to_string(first.join(CATALOGUE))?)?)
            }
            Role::Storage if first.join("nebula").exists() => fs::read_dir(first.join("nebula"))?
                .try_for_each(|space| {
                    let space = space?;
                    let parts: Vec<_> =
                        serde_json::from_slice(&fs::read(space.path().join("data/CURRENT"))?)?;
                    let id =
                        space.file_name().to_string_lossy().parse().map_err(io::Error::other)?;
                    model.load_copies(&daemon.addr, volume, id, &parts);
                    io::Result::Ok(())
                }),
            _ => Ok(()),
        })?;
        self.files().daemons.insert(daemon.addr.clone(), (daemon.role, data_paths));
        Ok(())
    }
}

impl Files {
    /// Writes what the model has done since the last call.
    pub(super) fn follow(&mut self, model: &Model) -> io::Result<()> {
        for checkpoint in &model.checkpoints()[self.checkpoints_written..] {
            for data_path in
                self.daemons.get(&checkpoint.host).into_iter().flat_map(|(_, paths)| paths)
            {
                write_checkpoint(model, checkpoint, data_path)?;
            }
        }
        self.checkpoints_written = model.checkpoints().len();

        let as_of = (model.calls().len(), model.lifecycle());
        let metads = self
            .daemons
            .iter()
            .filter(|(addr, (role, _))| *role == Role::Meta && model.is_serving(addr));
        if std::mem::replace(&mut self.catalogue_as_of, as_of) != as_of {
            for (_, (_, paths)) in metads {
                write_catalogue(&paths[0], &model.save_catalogue().unwrap_or_default())?;
            }
        }
        Ok(())
    }
}

fn write_checkpoint(model: &Model, checkpoint: &Checkpoint, data_path: &Path) -> io::Result<()> {
    let space = data_path.join("nebula").join(checkpoint.space.to_string());
    let (live, copy) =
        (space.join("data"), space.join("checkpoints").join(&checkpoint.name).join("data"));
    for folder in [&live, &copy] {
        fs::create_dir_all(folder)?;
    }
    fs::remove_dir_all(&copy).and_then(|()| fs::create_dir(&copy))?;
    for file in fs::read_dir(&live)? {
        let name = file?.file_name();
        if name != "CURRENT" {
            fs::hard_link(live.join(&name), copy.join(&name))?;
        }
    }
    fs::write(
        copy.join("CURRENT"),
        serde_json::to_string(&model.save_copies(&checkpoint.host, checkpoint.space))?,
    )
}

fn write_catalogue(data_path: &Path, catalogue: &str) -> io::Result<()> {
    let database = data_path.join("nebula/0");
    if !database.join("wal/0").exists() {
        fs::create_dir_all(database.join("data"))?;
        fs::create_dir_all(database.join("wal/0"))?;
        fs::write(database.join("data/CURRENT"), "MANIFEST-000001\n")?;
        fs::write(database.join("data/MANIFEST-000001"), "")?;
        fs::write(database.join("wal/0/0000000000000000001.wal"), "raft")?;
    }
    fs::write(database.join("data/LOCK"), "")?;
    // A Job may be copying it.
    fs::write(data_path.join("next"), catalogue)?;
    fs::rename(data_path.join("next"), data_path.join(CATALOGUE))
}
