//! Reads the Secrets of `auth`, by name only, and writes root's. Passwords stay within this module
//! and the calls to the gateway.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nebula_crds::{Ledger, ROOT, SecretKey};
use nebula_meta_client::proto::{AccountsRequest, Credentials};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use super::{Session, api::ApiError, execute::Done, readings::gather};
use crate::{
    desired::Desired,
    facts::{AccountFacts, Password},
    names::label,
    pass::Failure,
};

/// With the slowest poll and a graphd's heartbeat, a new password is in force within a minute.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// In hexadecimal that is 24 characters, the most that nGQL's `CHANGE PASSWORD` takes.
const RANDOM_BYTES: usize = 12;

/// One key of a Secret, as last read.
#[derive(Clone)]
pub(super) struct KeptPassword {
    at: Instant,
    state: Password,
    /// Empty unless it is usable.
    text: String,
    /// The Secret's UID, if the operator generated it for this cluster.
    generated: Option<String>,
}

/// `echo` and editors end a file with a line break, which nobody can type into a password.
fn password_in(
    secret: &Secret,
    SecretKey { name, key }: &SecretKey,
) -> Result<(String, bool), String> {
    let Some(bytes) = secret.data.as_ref().and_then(|data| data.get(key)) else {
        return Err(format!("Secret {name} has no key `{key:.253}`; add it, or correct spec.auth"));
    };
    let faulty =
        |fault| format!("the key `{key}` of Secret {name} {fault}; write it with --from-literal");
    let text = str::from_utf8(&bytes.0).map_err(|_| faulty("is not UTF-8 text"))?;
    match text.trim_end_matches(['\n', '\r']) {
        "" => Err(faulty("is empty")),
        marked if marked.starts_with('\u{feff}') => Err(faulty("begins with a byte order mark")),
        password => Ok((password.into(), password != text)),
    }
}

impl Session {
    fn secrets_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.key.0)
    }

    async fn read_password(&self, source: &SecretKey) -> KeptPassword {
        let answer = self.shared.api.get(&format!("{}/{}", self.secrets_path(), source.name)).await;
        let (mut text, mut generated) = (String::new(), None);
        let state = match answer.and_then(|answer| answer.parse::<Secret>()) {
            Err(ApiError { code: 404, .. }) => Password::NoSecret,
            Err(error) if error.is_transient() => Password::Unread(error.message),
            Err(error) => Password::Unusable(error.message),
            Ok(secret) => {
                let is_ours = secret.labels().get(label::GENERATED_FOR) == Some(&self.key.1);
                generated = secret.uid().filter(|_| is_ours);
                password_in(&secret, source).map_or_else(Password::Unusable, |(read, trimmed)| {
                    text = read;
                    Password::Usable { had_line_break: trimmed }
                })
            }
        };
        KeptPassword { at: Instant::now(), state, text, generated }
    }

    /// A busy API server leaves the last reading in force.
    async fn refresh_passwords(&self, desired: &Desired, sources: BTreeSet<&SecretKey>) {
        let lifetime = desired.spec.storage_heartbeat().min(READ_AGAIN_AFTER);
        let due: Vec<_> = {
            let kept = &mut self.readings.kept().passwords;
            kept.retain(|source, _| sources.contains(source));
            let is_fresh = |it: &KeptPassword| {
                it.at.elapsed() < lifetime && !matches!(it.state, Password::Unread(_))
            };
            sources.into_iter().filter(|it| !kept.get(it).is_some_and(is_fresh)).cloned().collect()
        };
        let reads = due.into_iter().map(|source| async move {
            let password = self.read_password(&source).await;
            Some((source, password))
        });
        let read: Vec<_> = gather(reads.collect()).await;
        let kept = &mut self.readings.kept().passwords;
        for (source, password) in read {
            if !matches!(password.state, Password::Unread(_)) || !kept.contains_key(&source) {
                kept.insert(source, password);
            }
        }
    }

    /// `ask_metad` is false while it has no leader.
    pub(super) async fn read_accounts(
        &self,
        desired: &Desired,
        ledger: &Ledger,
        ask_metad: bool,
    ) -> AccountFacts {
        let sources = desired.spec.password_secrets(&self.key.1);
        self.refresh_passwords(desired, sources.values().collect()).await;
        let mut facts = AccountFacts::default();
        let created = ledger.created_users.iter().map(|user| (user.clone(), String::new()));
        let mut passwords: BTreeMap<_, _> = created.collect();
        for (user, source) in sources {
            let Some(kept) = self.readings.kept().passwords.get(&source).cloned() else { continue };
            facts.generated_secret =
                facts.generated_secret.or(kept.generated.filter(|_| user == ROOT));
            facts.passwords.insert(user.clone(), kept.state);
            passwords.insert(user, kept.text);
        }
        if ask_metad {
            let users =
                passwords.into_iter().map(|(user, password)| Credentials { user, password });
            let sessions_of = ledger.sign_outs.keys().cloned().collect();
            let request = AccountsRequest { users: users.collect(), sessions_of };
            facts.in_metad = Some(self.meta.get_accounts(request).await.map_err(|it| it.message));
        }
        facts
    }

    /// A user's password, as it was read for this pass.
    pub(super) fn credentials(
        &self,
        desired: &Desired,
        user: &str,
    ) -> Result<Credentials, Failure> {
        let source = desired.spec.password_secrets(&self.key.1).remove(user);
        let kept = source.and_then(|source| self.readings.kept().passwords.get(&source).cloned());
        let password = kept.map(|it| it.text).filter(|text| !text.is_empty());
        Ok(Credentials { user: user.into(), password: password.ok_or(Failure::Outdated)? })
    }

    /// It has no owner, so that it outlasts the cluster as the claims do.
    pub(super) async fn generate_root_secret(&self, desired: &Desired) -> Done {
        let source = desired.spec.password_secrets(&self.key.1).remove(ROOT);
        let source = source.ok_or(Failure::Outdated)?;
        let mut random = [0; RANDOM_BYTES];
        let filled = SystemRandom::new().fill(&mut random);
        filled.map_err(|_| Failure::Transient("the system has no randomness".into()))?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": source.name, "labels": { label::GENERATED_FOR: self.key.1 } },
            "stringData": { &source.key: hex::encode(random) },
        });
        self.readings.kept().passwords.remove(&source);
        Ok(self.shared.api.post(&self.secrets_path(), &secret).await.map(drop)?)
    }

    pub(super) async fn delete_root_secret(&self, desired: &Desired, uid: &str) -> Done {
        let source = desired.spec.password_secrets(&self.key.1).remove(ROOT);
        let source = source.ok_or(Failure::Outdated)?;
        self.readings.kept().passwords.remove(&source);
        let (path, options) = (
            format!("{}/{}", self.secrets_path(), source.name),
            json!({ "preconditions": { "uid": uid } }),
        );
        Ok(self.shared.api.delete(&path, &options).await.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn a_password_as_people_save_it_is_taken_or_its_fault_is_named() {
        let read = |bytes: &[u8], key: &str| {
            let data = Some([("k".into(), ByteString(bytes.into()))].into());
            password_in(
                &Secret { data, ..Secret::default() },
                &SecretKey { name: "s".into(), key: key.into() },
            )
        };
        assert_eq!(read(" a'\"ö ".as_bytes(), "k"), Ok((" a'\"ö ".into(), false)));
        assert_eq!(read(b"hunter2\r\n", "k"), Ok(("hunter2".into(), true)));
        for (bytes, key, fault) in [
            (&b"\n"[..], "k", "is empty"),
            (b"\xff\xfeh\0", "k", "not UTF-8"),
            (b"\xef\xbb\xbfhunter2", "k", "byte order mark"),
            (b"hunter2", "other", "no key `other`"),
        ] {
            let problem = read(bytes, key).unwrap_err();
            assert!(problem.contains(fault) && !problem.contains("hunter2"), "{problem}");
        }
    }
}
