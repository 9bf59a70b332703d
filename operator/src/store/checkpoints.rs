//! The checkpoints on a member's volumes.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{Cause, Problem, Result, format::File};

pub fn checkpoint_folder(data_path: &Path, space: &str, backup: &str) -> PathBuf {
    data_path.join("nebula").join(space).join("checkpoints").join(backup)
}

/// The folder name of each space that has the backup's checkpoint, with that checkpoint.
fn checkpoints_in(data_path: &Path, backup: &str) -> Result<Vec<(String, PathBuf)>> {
    let spaces = data_path.join("nebula");
    let failed = |error| Problem::on_volume(&spaces, error);
    let mut found = Vec::new();
    match fs::read_dir(&spaces) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        entries => {
            for entry in entries.map_err(failed)? {
                let space = entry.map_err(failed)?.file_name().to_string_lossy().into_owned();
                found.push((space.clone(), checkpoint_folder(data_path, &space, backup)));
            }
        }
    }
    found.retain(|(_, checkpoint)| checkpoint.is_dir());
    found.sort();
    Ok(found)
}

pub fn remove_checkpoints(data_paths: &[PathBuf], backup: &str) -> Result<()> {
    // An empty name, or `..`, would make this delete more than one backup's checkpoints.
    super::check_name(backup)?;
    for data_path in data_paths {
        for (_, checkpoint) in checkpoints_in(data_path, backup)? {
            fs::remove_dir_all(&checkpoint).map_err(|it| Problem::on_volume(&checkpoint, it))?;
        }
    }
    Ok(())
}

/// The files of the backup's checkpoints, with no pieces yet. `volume` goes into their stamps.
pub(super) fn scan(data_paths: &[PathBuf], backup: &str, volume: &str) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for (index, data_path) in data_paths.iter().enumerate() {
        for (space, checkpoint) in checkpoints_in(data_path, backup)? {
            let failed = |error: walkdir::Error| Problem::on_volume(&checkpoint, error.into());
            for entry in WalkDir::new(&checkpoint).sort_by_file_name() {
                let entry = entry.map_err(failed)?;
                let facts = entry.metadata().map_err(failed)?;
                if facts.is_dir() {
                    continue;
                }
                let inside = entry.path().strip_prefix(&checkpoint).unwrap_or(entry.path());
                let file = File {
                    data_path: index,
                    path: format!("nebula/{space}/{}", inside.display()),
                    size: facts.len(),
                    stamp: format!(
                        "{volume}:{}:{}.{}",
                        facts.ino(),
                        facts.mtime(),
                        facts.mtime_nsec()
                    ),
                    pieces: Vec::new(),
                };
                if !facts.is_file() || !file.has_plain_path() {
                    return Err(Cause::CheckpointFailed.because(format_args!(
                        "{} is not a database's file, so a restore would refuse it",
                        entry.path().display()
                    )));
                }
                files.push(file);
            }
        }
    }
    Ok(files)
}

/// Where a file from `scan` is.
pub(super) fn source_of(data_paths: &[PathBuf], backup: &str, file: &File) -> PathBuf {
    let below = file.path.trim_start_matches("nebula/");
    let (space, inside) = below.split_once('/').unwrap_or_default();
    checkpoint_folder(&data_paths[file.data_path], space, backup).join(inside)
}
