//! Copies a running metad's database to the volume of a new one, from one Job to another.
//!
//! The catalogue holds password hashes, so it is encrypted with a secret that both Jobs are given.
//! The sender writes a random salt, and then sealed frames: a list of the files, and their content.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    rand::{SystemRandom, generate},
};

use super::catalogue::{MOST_TRIES, take_files};
use crate::store::{Cause, Problem};

const DATABASE: &str = "nebula/0";
const FRAME: usize = 1 << 20;
/// For how long the other side may be silent, and the sender take to open its port.
const PATIENCE: Duration = Duration::from_secs(60);

/// Ends only with an error, or when the Job is deleted.
pub(super) async fn send(data_paths: &[PathBuf], port: u16, secret: &str) -> Result<(), Problem> {
    let secret = secret.to_owned();
    in_thread(data_paths, move |data_path| {
        let ip: IpAddr =
            std::env::var("POD_IP").unwrap_or_default().parse().map_err(io::Error::other)?;
        let listener = TcpListener::bind((ip, port))?;
        loop {
            let (stream, _) = listener.accept()?;
            stream.set_write_timeout(Some(PATIENCE))?;
            let files = open_files(&data_path.join(DATABASE))?;
            // Whoever connected may have been a port scanner, and the receiver may be next.
            if let Err(error) = write_files(stream, &secret, files) {
                eprintln!("a connection ended early: {error}");
            }
        }
    })
    .await
}

/// Returns how many bytes it wrote.
pub(super) async fn receive(
    data_paths: &[PathBuf],
    from: SocketAddr,
    secret: &str,
) -> Result<u64, Problem> {
    let secret = secret.to_owned();
    in_thread(data_paths, move |data_path| read_files(|| connect(from), &secret, &data_path)).await
}

async fn in_thread<T: Send + 'static>(
    data_paths: &[PathBuf],
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> Result<T, Problem> {
    let failed = |error: io::Error| Cause::VolumeError.because(error);
    let data_path =
        data_paths.first().cloned().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
    let outcome = tokio::task::spawn_blocking(move || work(data_path)).await;
    outcome.map_err(|error| failed(error.into()))?.map_err(failed)
}

fn connect(sender: SocketAddr) -> io::Result<TcpStream> {
    let start = Instant::now();
    loop {
        match TcpStream::connect_timeout(&sender, Duration::from_secs(5)) {
            Ok(stream) => return stream.set_read_timeout(Some(PATIENCE)).map(|()| stream),
            Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(250)),
            Err(error) => {
                return Err(io::Error::other(format!(
                    "the other Job cannot be reached at {sender} ({error}); see that no network policy is in the way"
                )));
            }
        }
    }
}

/// Each file with its path and present length. An open file stays readable when metad deletes it,
/// so nothing is written to the volume that is being read.
fn open_files(database: &Path) -> io::Result<Vec<(String, u64, File)>> {
    for _ in 0..MOST_TRIES {
        let mut files = Vec::new();
        let is_whole = take_files(database, |path, _| {
            let file = File::open(database.join(path))?;
            files.push((path.to_owned(), file.metadata()?.len(), file));
            Ok(())
        });
        match is_whole {
            Ok(true) => return Ok(files),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Err(io::Error::other("metad's database is missing, or changed each time that it was read"))
}

fn write_files(
    mut stream: impl Write,
    secret: &str,
    files: Vec<(String, u64, File)>,
) -> io::Result<()> {
    let salt: [u8; 32] =
        generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random numbers"))?.expose();
    stream.write_all(&salt)?;
    let mut frames = Frames::new(stream, secret, &salt)?;
    let list: Vec<_> = files.iter().map(|(path, length, _)| (path, length)).collect();
    frames.write(serde_json::to_vec(&list)?)?;
    for (_, length, mut file) in files {
        for start in (0..length).step_by(FRAME) {
            let mut frame = vec![0; (length - start).min(FRAME as u64) as usize];
            file.read_exact(&mut frame)?;
            frames.write(frame)?;
        }
    }
    Ok(())
}

/// The database appears in one rename, so the volume never holds half of one.
fn read_files<S: Read>(
    connect: impl FnOnce() -> io::Result<S>,
    secret: &str,
    data_path: &Path,
) -> io::Result<u64> {
    let (database, partial) = (data_path.join(DATABASE), data_path.join("seed"));
    // RocksDB makes this file when it opens a database, and it is never copied.
    if database.join("data/LOCK").try_exists()? {
        return Err(io::Error::other(
            "a metad has already run on the new volume; see that a new claim gets an empty one",
        ));
    }
    for earlier_try in [&database, &partial].into_iter().filter(|it| it.exists()) {
        fs::remove_dir_all(earlier_try)?;
    }
    let (mut stream, mut salt) = (connect()?, [0; 32]);
    stream.read_exact(&mut salt)?;
    let mut frames = Frames::new(stream, secret, &salt)?;
    let list: Vec<(PathBuf, u64)> = serde_json::from_slice(&frames.read()?)?;
    for (path, length) in &list {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other("the sender names a file outside the database"));
        }
        let path = partial.join(path);
        let folder = path.parent().unwrap_or(&partial);
        fs::create_dir_all(folder)?;
        let mut file = File::create(&path)?;
        for _ in (0..*length).step_by(FRAME) {
            file.write_all(&frames.read()?)?;
        }
        file.sync_all()?;
        File::open(folder)?.sync_all()?;
    }
    let spaces = data_path.join("nebula");
    fs::create_dir_all(&spaces)?;
    fs::rename(partial, database)?;
    File::open(spaces)?.sync_all()?;
    Ok(list.iter().map(|(_, length)| length).sum())
}

/// Sealed frames, each after its length. A frame's number is its nonce, so none can be left out,
/// repeated or moved.
struct Frames<S> {
    stream: S,
    key: LessSafeKey,
    count: u64,
}

impl<S> Frames<S> {
    fn new(stream: S, secret: &str, salt: &[u8]) -> io::Result<Self> {
        let material = Salt::new(HKDF_SHA256, salt).extract(secret.as_bytes());
        let key = material.expand(&[b"metad seed"], &CHACHA20_POLY1305).map_err(not_authentic)?;
        Ok(Self { stream, key: LessSafeKey::new(UnboundKey::from(key)), count: 0 })
    }

    fn next_nonce(&mut self) -> Nonce {
        self.count += 1;
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.count.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

impl<S: Write> Frames<S> {
    fn write(&mut self, mut frame: Vec<u8>) -> io::Result<()> {
        let nonce = self.next_nonce();
        self.key
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut frame)
            .map_err(not_authentic)?;
        self.stream.write_all(&(frame.len() as u64).to_be_bytes())?;
        self.stream.write_all(&frame)
    }
}

impl<S: Read> Frames<S> {
    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 8];
        self.stream.read_exact(&mut length)?;
        let length = usize::try_from(u64::from_be_bytes(length)).ok().filter(|it| *it <= 2 * FRAME);
        let mut frame = vec![0; length.ok_or_else(|| not_authentic(()))?];
        self.stream.read_exact(&mut frame)?;
        let nonce = self.next_nonce();
        let plain =
            self.key.open_in_place(nonce, Aad::empty(), &mut frame).map_err(not_authentic)?;
        Ok(plain.to_vec())
    }
}

fn not_authentic<E>(_: E) -> io::Error {
    io::Error::other("what arrived is damaged, or is not from the other Job")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [(&str, usize); 4] = [
        ("data/000007.sst", 2 * FRAME + 1),
        ("data/000008.log", 0),
        ("data/MANIFEST-1", 9),
        ("wal/0/1.wal", FRAME),
    ];

    fn content(length: usize) -> Vec<u8> {
        b"password hash ".iter().copied().cycle().take(length).collect()
    }

    /// What a sender writes for a small database.
    fn sent() -> Vec<u8> {
        let (source, mut stream) = (tempfile::tempdir().unwrap(), Vec::new());
        ["data", "wal/0"].iter().for_each(|it| fs::create_dir_all(source.path().join(it)).unwrap());
        for (path, length) in FILES.into_iter().chain([("data/LOCK", 0)]) {
            fs::write(source.path().join(path), content(length)).unwrap();
        }
        fs::write(source.path().join("data/CURRENT"), "MANIFEST-1\n").unwrap();
        let files = open_files(source.path()).unwrap();
        // metad may delete a file at any moment.
        fs::remove_file(source.path().join(FILES[0].0)).unwrap();
        write_files(&mut stream, "secret", files).unwrap();
        stream
    }

    #[test]
    fn the_files_arrive_whole_and_encrypted_and_a_second_try_replaces_the_first() {
        let (stream, target) = (sent(), tempfile::tempdir().unwrap());
        assert!(!stream.windows(8).any(|it| it == b"password" || it == b"MANIFEST"));
        for _ in 0..2 {
            read_files(|| Ok(&stream[..]), "secret", target.path()).unwrap();
        }
        for (path, length) in FILES {
            assert_eq!(fs::read(target.path().join(DATABASE).join(path)).unwrap(), content(length));
        }
    }

    #[test]
    fn a_copy_that_is_cut_short_changed_or_from_a_stranger_leaves_no_database() {
        let stream = sent();
        let mut changed = stream.clone();
        changed[FRAME] ^= 1;
        for (stream, secret) in
            [(&stream[..stream.len() - 1], "secret"), (&changed, "secret"), (&stream, "other")]
        {
            let target = tempfile::tempdir().unwrap();
            assert!(read_files(|| Ok(stream), secret, target.path()).is_err());
            assert!(!target.path().join(DATABASE).exists());
        }
    }

    #[test]
    fn a_volume_on_which_a_metad_has_run_is_left_alone() {
        let (stream, target) = (sent(), tempfile::tempdir().unwrap());
        let lock = target.path().join(DATABASE).join("data/LOCK");
        fs::create_dir_all(lock.parent().unwrap()).and_then(|()| fs::write(&lock, "")).unwrap();
        let error = read_files(|| Ok(&stream[..]), "secret", target.path()).unwrap_err();
        assert!(error.to_string().contains("already run") && lock.exists(), "{error}");
    }
}
