//! Durations as Go writes them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A duration such as `90s`, `5m` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct GoDuration(pub String);

impl GoDuration {
    /// Its length, or `None` if the text is not a duration or is negative.
    pub fn get(&self) -> Option<Duration> {
        if self.0 == "0" {
            return Some(Duration::ZERO);
        }
        self.0.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_writes() {
        let seconds = |text: &str| GoDuration(text.into()).get().map(|d| d.as_secs());
        assert_eq!(
            ["0", "0s", "5m0s", "1.5h", "72h"].map(seconds),
            [0, 0, 300, 5400, 259_200].map(Some)
        );
        assert_eq!(["", "5", "-1m", "soon"].map(seconds), [None; 4]);
    }
}
