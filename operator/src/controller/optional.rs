//! Keeps a controller off until its CRDs and rights are there. An upgrade may bring neither.

use std::time::Duration;

use futures::{FutureExt, future::join_all};

use super::watches::Scope;
use crate::live::api::ApiError;

/// How often the operator looks whether a controller can be turned on.
const LOOK_EVERY: Duration = Duration::from_secs(20);
pub(super) const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Feature {
    /// What the log calls it, in the plural.
    pub(super) name: &'static str,
    pub(super) group: &'static str,
    pub(super) kinds: &'static [&'static str],
}

impl Feature {
    /// Returns once `check` succeeds. If it fails at first, `when_off` is called and the log says why,
    /// once. Meanwhile, the objects of the feature's kinds are named in their clusters' status.
    pub(super) async fn wait_until_on<T, Check: Future<Output = Result<T, ApiError>>>(
        &self,
        scopes: &[Scope<'_>],
        check: impl Fn() -> Check,
        when_off: impl FnOnce(),
    ) -> T {
        // A busy API server is no reason to be off: the cluster of a running backup would be let go.
        let answer = || async {
            loop {
                match check().await {
                    Err(error) if error.is_transient() => tokio::time::sleep(RETRY).await,
                    outcome => return outcome,
                }
            }
        };
        match answer().await {
            Ok(found) => return found,
            Err(cause) => tracing::info!("{} are off: {cause}", self.name),
        }
        when_off();
        let mut notices = Vec::new();
        for scope in scopes {
            notices.extend(self.kinds.iter().map(|kind| scope.unsupported(self.group, kind)));
        }
        let mut notices = join_all(notices).fuse().boxed();
        let found = loop {
            tokio::time::timeout(LOOK_EVERY, &mut notices).await.ok();
            if let Ok(found) = answer().await {
                break found;
            }
        };
        for scope in scopes {
            for kind in self.kinds {
                scope.cache.change_unsupported(kind, |known| known.clear());
            }
        }
        tracing::info!("{} are on", self.name);
        found
    }
}

/// The error of a check that does not find the CRD of `kind`.
pub(super) fn crd_is_missing(kind: &str) -> ApiError {
    let message = format!(
        "our CRD of {kind} is not installed; run `nebula-operator crds | kubectl apply -f -`"
    );
    ApiError { code: 404, message }
}
