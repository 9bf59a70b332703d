//! The users that the API server knows, and their kubeconfig files.

use std::fs::{self, File};
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{from_value, json, to_value};

/// The user that may do anything.
pub const ADMIN_USER: &str = "admin";
/// The user that may do only what a test binds to it.
pub const OPERATOR_USER: &str = "nebula-operator";
/// The controllers, the scheduler and the simulated nodes, whose requests are not audited.
pub(crate) const MACHINERY_USER: &str = "local-cluster";

const USERS: [&str; 3] = [ADMIN_USER, OPERATOR_USER, MACHINERY_USER];

const TOKEN_SECONDS: u32 = 24 * 60 * 60;

/// The name under which a ServiceAccount's requests are authorised and audited.
pub fn service_account_user(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

pub(crate) struct Credentials {
    folder: PathBuf,
    secret_by_user: [(&'static str, String); 3],
}

impl Credentials {
    /// Writes the API server's token file, and a kubeconfig for each user.
    pub(super) fn create(folder: &Path, server: SocketAddr) -> Result<Self> {
        let mut secret_by_user = USERS.map(|user| (user, String::new()));
        let mut token_file = String::new();
        for (user, secret) in &mut secret_by_user {
            *secret = random_token()?;
            let groups = if *user == OPERATOR_USER { "" } else { ",system:masters" };
            token_file += &format!("{secret},{user},{user}{groups}\n");
        }
        let credentials = Self { folder: folder.to_owned(), secret_by_user };
        fs::write(credentials.token_file(), token_file)?;
        for user in USERS {
            credentials.write_kubeconfig(user, server, &credentials.kubeconfig(user))?;
        }
        Ok(credentials)
    }

    pub(super) fn token_file(&self) -> PathBuf {
        self.folder.join("tokens.csv")
    }

    /// Where the API server puts the certificate and key that it makes for itself.
    pub(super) fn certificate_folder(&self) -> PathBuf {
        self.folder.join("certificates")
    }

    /// The server makes its serving key before it needs one to sign tokens, so one does for both.
    pub(super) fn signing_key(&self) -> PathBuf {
        self.certificate_folder().join("apiserver.key")
    }

    pub(crate) fn kubeconfig(&self, user: &str) -> PathBuf {
        self.folder.join(format!("{user}.kubeconfig"))
    }

    pub(crate) fn write_kubeconfig(&self, user: &str, server: SocketAddr, to: &Path) -> Result<()> {
        let token = self.secret_by_user.iter().find(|(name, _)| *name == user).map(|it| &it.1);
        self.write(user, token.context("no such user")?, "default", server, to)
    }

    /// Like a pod's own credentials, the file defaults to the account's namespace.
    pub(crate) async fn issue_kubeconfig(
        &self,
        namespace: &str,
        account: &str,
        server: SocketAddr,
    ) -> Result<PathBuf> {
        let user = service_account_user(namespace, account);
        let accounts =
            Api::<ServiceAccount>::namespaced(self.client(MACHINERY_USER).await?, namespace);
        let request: TokenRequest =
            from_value(json!({ "spec": { "audiences": [], "expirationSeconds": TOKEN_SECONDS } }))?;
        let issued: TokenRequest = accounts
            .create_subresource("token", account, &PostParams::default(), &request)
            .await
            .with_context(|| format!("cannot get a token for {user}"))?;
        let token = to_value(issued)?["status"]["token"].take();
        // A file of its own each time, as a program may be reading an earlier one. No colon, which
        // KUBECONFIG takes for a separator.
        let path = self.kubeconfig(&format!("{namespace}.{account}.{:08x}", fastrand::u32(..)));
        self.write(&user, token.as_str().context("no token came")?, namespace, server, &path)?;
        Ok(path)
    }

    fn write(
        &self,
        user: &str,
        token: &str,
        namespace: &str,
        server: SocketAddr,
        to: &Path,
    ) -> Result<()> {
        let context = json!({ "cluster": "local", "user": user, "namespace": namespace });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{ "name": "local", "context": context }],
            "users": [{ "name": user, "user": { "token": token } }],
            "clusters": [{ "name": "local", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority": self.certificate_folder().join("apiserver.crt"),
                // A name in the certificate, so that it also holds behind a proxy's address.
                "tls-server-name": "kubernetes.default.svc",
            } }],
        });
        Ok(fs::write(to, serde_json::to_string_pretty(&kubeconfig)?)?)
    }

    pub(crate) async fn client(&self, user: &str) -> Result<Client> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig(user))?;
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        // kube would send even loopback requests to HTTPS_PROXY.
        config.proxy_url = None;
        Ok(Client::try_from(config)?)
    }
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(hex::encode(bytes))
}
