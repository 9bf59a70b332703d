//! Tests of the gateway over real sockets. They are all in `tests/`.
