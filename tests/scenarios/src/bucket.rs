//! A real S3 server for one test, with static keys.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use nebula_local_cluster::{Supervised, tool, wait_for};
use object_store::{
    Certificate, ClientOptions, ObjectMeta, ObjectStore, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
};
use serde_json::{Value, json};

use crate::patience;

/// MinIO, with the bucket [`Self::NAME`]. It ends when it is dropped.
pub struct Bucket {
    /// The server.
    pub server: Supervised,
    /// Its URL.
    pub endpoint: String,
    /// A client of the bucket.
    pub objects: AmazonS3,
}

/// A certificate, its key and its authority, as PEM.
pub type ServerTls<'a> = [&'a str; 3];

impl Bucket {
    /// The bucket's name.
    pub const NAME: &str = "backups";
    /// The access key. Like the secret key, it is unlike any other text, so that a leak can be found.
    pub const ACCESS_KEY: &str = "AKIAQ7TESTONLY";
    /// The secret key.
    pub const SECRET_KEY: &str = "k3y/f0r+t3sts-only";
    /// The Secret that [`Self::secret`] describes.
    pub const SECRET: &str = "s3-keys";

    /// Finds or installs the server's program.
    pub fn program() -> Result<PathBuf> {
        tool("minio", "minio-server=2025.01.20.14.49.07")
    }

    /// Serves on `address`, and keeps its files under `folder`.
    pub async fn start(
        folder: &Path,
        address: SocketAddr,
        tls: Option<ServerTls<'_>>,
    ) -> Result<Self> {
        let home = folder.join(format!("minio-{}", address.port()));
        fs::create_dir_all(home.join("certs"))?;
        let mut options = ClientOptions::new().with_allow_http(true);
        if let Some([certificate, key, authority]) = tls {
            fs::write(home.join("certs/public.crt"), certificate)?;
            fs::write(home.join("certs/private.key"), key)?;
            options = options.with_root_certificate(Certificate::from_pem(authority.as_bytes())?);
        }
        let mut command = Command::new(tokio::task::spawn_blocking(Self::program).await??);
        command.args([
            "server",
            "--quiet",
            "--certs-dir=certs",
            &format!("--address={address}"),
            "data",
        ]);
        command.current_dir(&home).env_clear().env("HOME", &home).envs([
            ("MINIO_ROOT_USER", Self::ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
            // Without this it refuses a folder on the system's own disk.
            ("MINIO_CI_CD", "1"),
        ]);
        let server = Supervised::spawn(&mut command, home.with_extension("log"))?;

        nebula_operator::store::choose_tls_library();
        let endpoint = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let objects = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_bucket_name(Self::NAME)
            .with_access_key_id(Self::ACCESS_KEY)
            .with_secret_access_key(Self::SECRET_KEY)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_client_options(options)
            .build()?;
        let bucket = Self { server, endpoint, objects };
        wait_for("the S3 server", patience(), || async {
            ensure!(home.join("data/.minio.sys/format.json").exists(), "{}", bucket.server.log()?);
            // On a single disk, a folder is a bucket.
            fs::create_dir_all(home.join("data").join(Self::NAME))?;
            bucket.list("").await
        })
        .await?;
        Ok(bucket)
    }

    /// Every object under a prefix.
    pub async fn list(&self, prefix: &str) -> Result<Vec<ObjectMeta>> {
        Ok(self.objects.list(Some(&prefix.into())).try_collect().await?)
    }

    /// The Secret with the keys, with the newlines that `echo` leaves.
    pub fn secret(namespace: &str) -> Value {
        let [access_key, secret_key] =
            [Self::ACCESS_KEY, Self::SECRET_KEY].map(|key| format!("{key}\n"));
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": Self::SECRET, "namespace": namespace },
            "stringData": { "access_key": access_key, "secret_key": secret_key },
        })
    }

    /// The part of a `config` that names this bucket, with a prefix.
    pub fn store(&self, prefix: &str) -> Value {
        let bucket = format!("{}/{prefix}", Self::NAME);
        json!({ "s3": { "bucket": bucket, "endpoint": self.endpoint, "secretName": Self::SECRET } })
    }
}
