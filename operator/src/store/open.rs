//! From the settings in a spec to a client of that store.

use std::{fs, sync::Arc, time::Duration};

use nebula_crds::{GoogleStore, S3Store};
use object_store::{
    BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder,
    gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, path::Path,
};
use serde::{Deserialize, Serialize};

use super::{Cause, Problem, Progress, Result, Store};
use crate::desired::text;

/// Where a Job has the keys of the store's Secrets, within its working directory.
pub const SECRETS_FOLDER: &str = "secrets";
/// Where it has the claim that is a store.
pub const VOLUME_FOLDER: &str = "store";

/// Where the backups of one cluster are. It names Secrets, and holds none of their content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub store: nebula_crds::Store,
    pub namespace: String,
    pub cluster: String,
    pub concurrency: Option<i32>,
}

/// For how long a request that fails is tried again.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Someone waits to hear whether the settings are right.
    Seconds,
    /// The settings have worked, and hours of work should outlast a short outage.
    Minutes,
}

enum Kind<'a> {
    S3(&'a S3Store),
    Google(&'a GoogleStore),
    Volume,
}

fn invalid(message: &str) -> Problem {
    Cause::InvalidSpec.because(message)
}

/// The kind of store, its bucket and its prefix.
fn parse(store: &nebula_crds::Store) -> Result<(Kind<'_>, &str, Path)> {
    let (kind, (bucket, prefix)) = match (&store.s3, &store.gs, &store.volume) {
        (Some(s3), None, None) => (Kind::S3(s3), split_bucket(&s3.bucket, "s3://")?),
        (None, Some(gs), None) => (Kind::Google(gs), split_bucket(&gs.bucket, "gs://")?),
        (None, None, Some(volume)) => (Kind::Volume, ("", text(&volume.path).unwrap_or_default())),
        _ => return Err(invalid("set exactly one of config.s3, config.gs and config.volume")),
    };
    let prefix = Path::parse(prefix.trim().trim_matches('/')).map_err(|_| {
        invalid("a folder of the prefix is empty, `.` or `..`; write it as in `backups/graph`")
    })?;
    Ok((kind, bucket, prefix))
}

/// People copy a bucket's name from a command line, with its scheme.
fn split_bucket<'a>(bucket: &'a str, scheme: &str) -> Result<(&'a str, &'a str)> {
    let bucket = bucket.trim().trim_start_matches(scheme);
    let (name, prefix) = bucket.split_once('/').unwrap_or((bucket, ""));
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if !is_name {
        return Err(invalid("`bucket` is not a bucket's name; write it as in `backups/graph`"));
    }
    Ok((name, prefix))
}

/// The endpoint with its scheme. The error never quotes it, because it may hold a password.
fn endpoint_of(s3: &S3Store) -> Result<Option<String>> {
    let Some(endpoint) = text(&s3.endpoint).map(|it| it.trim().trim_end_matches('/')) else {
        return Ok(None);
    };
    let url =
        if endpoint.contains("://") { endpoint.into() } else { format!("https://{endpoint}") };
    let is_plain = url.parse::<http::Uri>().is_ok_and(|url| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|host| !host.as_str().contains('@'))
            && url.query().is_none()
    });
    is_plain.then_some(Some(url)).ok_or_else(|| {
        invalid("write `endpoint` as in https://minio.example.com:9000, and put keys in a Secret")
    })
}

/// Finds what is wrong with the settings, without any request.
pub fn check_settings(store: &nebula_crds::Store) -> Result<()> {
    match parse(store)?.0 {
        Kind::S3(s3) => endpoint_of(s3).and(region_of(s3)).map(drop),
        Kind::Google(_) | Kind::Volume => Ok(()),
    }
}

/// The region goes into a host name and a header.
fn region_of(s3: &S3Store) -> Result<Option<&str>> {
    let region = text(&s3.region).map(str::trim);
    let is_plain =
        |region: &str| region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (region.is_none_or(is_plain).then_some(region))
        .ok_or_else(|| invalid("`region` is not a region's name; write one such as eu-west-1"))
}

/// One key of a Secret, without the newline that `echo` and editors leave at its end.
fn secret(key: &str) -> Result<String> {
    let content = fs::read_to_string(format!("{SECRETS_FOLDER}/{key}"));
    let content = content.map_err(|error| {
        Cause::InvalidSpec.because(format_args!("the Secret's key `{key}` cannot be read: {error}"))
    })?;
    Ok(content.trim_start_matches('\u{feff}').trim().to_owned())
}

/// An access key goes into a header, which cannot hold every character.
fn one_word(key: &str) -> Result<String> {
    Some(secret(key)?).filter(|it| it.chars().all(|c| c == ' ' || c.is_ascii_graphic())).ok_or_else(
        || {
            Cause::InvalidSpec
                .because(format_args!("the Secret's key `{key}` is not one line of ASCII text"))
        },
    )
}

/// The HTTP client has none until one is installed for the whole process.
pub fn choose_tls_library() {
    // This fails only if it has been done before.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but kube links it already")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl Store {
    pub fn open(location: &Location, patience: Patience, progress: Arc<Progress>) -> Result<Self> {
        choose_tls_library();
        let (retry_for, wait_for) = match patience {
            Patience::Seconds => (Duration::from_secs(6), Duration::from_secs(8)),
            Patience::Minutes => (Duration::from_mins(3), Duration::from_mins(4)),
        };
        let backoff = BackoffConfig { max_backoff: retry_for / 6, ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 30, retry_timeout: retry_for };
        let options = ClientOptions::new().with_timeout(wait_for);

        let (kind, bucket, prefix) = parse(&location.store)?;
        let objects: Arc<dyn ObjectStore> = match kind {
            Kind::S3(s3) => Arc::new(
                s3_builder(s3, options)?.with_bucket_name(bucket).with_retry(retry).build()?,
            ),
            Kind::Google(gs) => {
                let builder = match text(&gs.secret_name) {
                    Some(_) => GoogleCloudStorageBuilder::new()
                        .with_service_account_key(secret("credentials")?),
                    None => GoogleCloudStorageBuilder::from_env(),
                };
                // The parser's own error could quote the key.
                let options = options.with_allow_http(true);
                let builder = builder
                    .with_bucket_name(bucket)
                    .with_retry(retry)
                    .with_disable_bulk_delete(true);
                Arc::new(builder.with_client_options(options).build().map_err(|_| {
                    invalid(
                        "the credentials are not a service account's JSON key; download a new one",
                    )
                })?)
            }
            Kind::Volume => {
                let files = LocalFileSystem::new_with_prefix(VOLUME_FOLDER)?;
                Arc::new(files.with_fsync(true).with_automatic_cleanup(true))
            }
        };
        Ok(Self::over(objects, prefix, location, progress))
    }
}

fn s3_builder(s3: &S3Store, mut options: ClientOptions) -> Result<AmazonS3Builder> {
    let mut builder = match text(&s3.secret_name) {
        Some(_) => AmazonS3Builder::new()
            .with_access_key_id(one_word("access_key")?)
            .with_secret_access_key(secret("secret_key")?),
        None => AmazonS3Builder::from_env(),
    };
    if let Some(region) = region_of(s3)? {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = endpoint_of(s3)? {
        options = options.with_allow_http(endpoint.starts_with("http://"));
        builder = builder.with_endpoint(endpoint);
    }
    if text(&s3.ca_secret_name).is_some() {
        let authorities = Certificate::from_pem_bundle(secret("ca.crt")?.as_bytes());
        let authorities = authorities.ok().filter(|all| !all.is_empty());
        let authorities = authorities.ok_or_else(|| invalid("`ca.crt` has no PEM certificate"))?;
        options = authorities.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    // Objects are deleted one by one, and some compatible services lack the call for many.
    let builder = builder.with_disable_bulk_delete(true);
    // Every piece is named after its checksum already, so signing it would hash it a second time.
    Ok(builder.with_client_options(options).with_unsigned_payload(true))
}
