//! Waiting for a condition, with a failure that explains itself.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Calls `condition` until it succeeds, and returns its value.
///
/// An error from `condition` means "not yet" and should say what it saw, as in
/// `ensure!(ready == 3, "{ready} are ready")`. The last one is quoted if time runs out.
pub async fn wait_for<T, Check>(
    description: &str,
    timeout: Duration,
    mut condition: impl FnMut() -> Check,
) -> Result<T>
where
    Check: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + timeout;
    let mut last_seen = String::from("nothing, as the first check never returned");
    let mut pause = FIRST_PAUSE;
    while Instant::now() < deadline {
        let started = Instant::now();
        match timeout_at(deadline, condition()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(seen)) => last_seen = format!("{seen:#}"),
            Err(_) => break,
        }
        // A costly check must leave processor time to the thing it waits for.
        sleep(pause.max(started.elapsed()).min(deadline - Instant::now())).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    bail!("waited {timeout:?} for {description}; last seen: {last_seen}")
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[tokio::test]
    async fn a_timeout_says_what_was_awaited_and_what_was_seen() {
        let two_pods = || async { Err::<(), _>(anyhow!("2 pods")) };

        let error = wait_for("3 pods", Duration::from_millis(200), two_pods).await.unwrap_err();

        assert_eq!(error.to_string(), "waited 200ms for 3 pods; last seen: 2 pods");
    }
}
