//! Tests of `kubectl nebula`, the metrics, the logs and the alerts. They are in `tests/`.
