//! The installer, against a loopback server laid out like the release sites.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tempfile::TempDir;

use super::*;
use crate::Supervised;

const SCHEDULER: &str = "kubernetes/v1.34.3/bin/linux/arm64/kube-scheduler";
const ETCD_ARCHIVE: &str = "etcd/v3.6.5/etcd-v3.6.5-linux-arm64.tar.gz";

const PUBLISH: &str = r#"
    mkdir -p kubernetes/v1.34.3/bin/linux/arm64 etcd/v3.6.5/etcd-v3.6.5-linux-arm64
    cd kubernetes/v1.34.3/bin/linux/arm64
    for name in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
        printf $name > $name
        sha256sum $name | head -c 64 > $name.sha256
    done
    cd ../../../../../etcd/v3.6.5
    printf etcd > etcd-v3.6.5-linux-arm64/etcd
    chmod +x etcd-v3.6.5-linux-arm64/etcd
    tar -czf etcd-v3.6.5-linux-arm64.tar.gz etcd-v3.6.5-linux-arm64
    printf other > etcd-v3.6.5-linux-amd64.tar.gz
    sha256sum *.tar.gz > SHA256SUMS
"#;

struct Site {
    files: TempDir,
    cache: TempDir,
    releases: Releases,
}

impl Site {
    fn publish() -> Self {
        let files = TempDir::new().unwrap();
        Supervised::run(Command::new("sh").args(["-ec", PUBLISH]).current_dir(&files)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let root = files.path().to_owned();
        thread::spawn(move || serve(&listener, &root));
        let releases = Releases {
            kubernetes_url: format!("{url}/kubernetes"),
            etcd_url: format!("{url}/etcd"),
            architecture: "arm64",
        };
        Self { files, cache: TempDir::new().unwrap(), releases }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn install(&self) -> Result<Binaries> {
        install_once(self.cache.path(), |into| self.releases.install(into))
    }

    fn install_error(&self) -> String {
        format!("{:#}", self.install().unwrap_err())
    }
}

fn serve(listener: &TcpListener, root: &Path) {
    for mut connection in listener.incoming().flatten() {
        let lines = BufReader::new(&connection).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap().trim_start_matches('/');
        let (status, body) = match fs::read(root.join(path)) {
            Ok(body) => ("200 OK", body),
            Err(_) => ("404 Not Found", Vec::new()),
        };
        write!(connection, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        connection.write_all(&body).unwrap();
    }
}

#[test]
fn parallel_callers_share_one_installation() {
    let site = Site::publish();
    let installations = AtomicUsize::new(0);
    let install = || {
        install_once(site.cache.path(), |into| {
            installations.fetch_add(1, Ordering::Relaxed);
            site.releases.install(into)
        })
        .unwrap()
    };

    let [first, second] =
        thread::scope(|scope| [(); 2].map(|()| scope.spawn(install)).map(|it| it.join().unwrap()));

    assert_eq!(installations.into_inner(), 1);
    assert_eq!(first, second);
    assert_eq!(fs::read_to_string(&first.etcd).unwrap(), "etcd");
    assert_eq!(fs::read_to_string(first.kubectl().unwrap()).unwrap(), "kubectl");
}

#[test]
fn a_download_with_the_wrong_checksum_is_refused() {
    for name in [SCHEDULER, ETCD_ARCHIVE] {
        let site = Site::publish();
        fs::write(site.file(name), "altered").unwrap();

        let error = site.install_error();

        assert!(error.contains(&format!("{name} has the checksum")), "{error}");
        assert!(!site.cache.path().join("kubernetes-1.34.3").exists());
    }
}

#[test]
fn a_missing_download_is_named_and_the_next_run_starts_afresh() {
    let site = Site::publish();
    fs::remove_file(site.file(SCHEDULER)).unwrap();

    let error = site.install_error();
    assert!(error.contains(SCHEDULER) && error.contains("404"), "{error}");

    fs::write(site.file(SCHEDULER), "kube-scheduler").unwrap();
    assert_eq!(fs::read_to_string(site.install().unwrap().scheduler).unwrap(), "kube-scheduler");
}

#[test]
fn a_folder_counts_only_with_all_four_servers() {
    let site = Site::publish();
    let binaries = site.install().unwrap();
    let folders = [binaries.etcd.parent().unwrap().to_owned()];

    fs::remove_file(binaries.kubectl().unwrap()).unwrap();
    assert!(Binaries::find_in(&folders).is_some());

    fs::remove_file(&binaries.scheduler).unwrap();
    assert_eq!(Binaries::find_in(&folders), None);
}
