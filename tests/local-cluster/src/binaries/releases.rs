//! Installs the programs from the projects' own release downloads.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{ETCD, KUBERNETES_PROGRAMS, KUBERNETES_VERSION};
use crate::Supervised;

const ETCD_VERSION: &str = "3.6.5";

/// Where the downloads are, and which of them suit this machine.
pub(super) struct Releases {
    pub(super) kubernetes_url: String,
    pub(super) etcd_url: String,
    pub(super) architecture: &'static str,
}

impl Releases {
    pub(super) fn official() -> Result<Self> {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => bail!("only amd64 and arm64 can be downloaded, and this machine is {other}"),
        };
        Ok(Self {
            kubernetes_url: "https://dl.k8s.io/release".into(),
            etcd_url: "https://github.com/etcd-io/etcd/releases/download".into(),
            architecture,
        })
    }

    pub(super) fn install(&self, into: &Path) -> Result<()> {
        self.install_etcd(into)?;
        let Self { kubernetes_url, architecture, .. } = self;
        for name in KUBERNETES_PROGRAMS {
            let url =
                format!("{kubernetes_url}/v{KUBERNETES_VERSION}/bin/linux/{architecture}/{name}");
            let checksum = download_text(&format!("{url}.sha256"))?;
            let program = into.join(name);
            download_verified(&url, first_word(&checksum), &program)?;
            fs::set_permissions(program, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn install_etcd(&self, into: &Path) -> Result<()> {
        let release_url = format!("{}/v{ETCD_VERSION}", self.etcd_url);
        let folder = format!("etcd-v{ETCD_VERSION}-linux-{}", self.architecture);
        let archive_name = format!("{folder}.tar.gz");

        let checksums = download_text(&format!("{release_url}/SHA256SUMS"))?;
        let checksum = checksums
            .lines()
            .find(|line| line.ends_with(&archive_name))
            .with_context(|| format!("{release_url}/SHA256SUMS does not list {archive_name}"))?;
        let archive = into.join(&archive_name);
        download_verified(
            &format!("{release_url}/{archive_name}"),
            first_word(checksum),
            &archive,
        )?;

        Supervised::run(
            Command::new("tar")
                .args(["-xzf", &archive_name, "--no-same-owner", "--strip-components=1"])
                .arg(format!("{folder}/{ETCD}"))
                .current_dir(into),
        )?;
        Ok(fs::remove_file(archive)?)
    }
}

fn download_verified(url: &str, published: &str, file: &Path) -> Result<()> {
    download(url, file)?;
    // Hashing 400 MB in an unoptimised build would take longer than downloading it.
    let output = Supervised::run(Command::new("sha256sum").arg(file))?;
    let actual = first_word(&output);
    ensure!(
        actual.eq_ignore_ascii_case(published),
        "{url} has the checksum {actual}, but {published} was published; \
         it was damaged or altered on the way"
    );
    Ok(())
}

fn download_text(url: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    download(url, file.path())?;
    Ok(fs::read_to_string(file.path())?)
}

fn download(url: &str, file: &Path) -> Result<()> {
    Supervised::run(
        Command::new("curl")
            .args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"])
            .args(["--retry", "2", "--connect-timeout", "20"])
            .args(["--speed-limit", "1024", "--speed-time", "60"])
            .args([url, "--output"])
            .arg(file),
    )
    .map(drop)
    .with_context(|| format!("cannot download {url}"))
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}
