//! Runs every reply decoder on one Thrift message. None may panic, hang or run out of memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    // Posing as the call that the message answers lets it past the header check.
    let (method, sequence) = answered_call(message).unwrap_or_default();
    for failure in nebula_meta_client::decode_every_way(message.to_vec(), method, sequence) {
        // Without a message, a failure would lose its kind on the way through gRPC.
        assert!(!failure.message.is_empty());
    }
});

fn answered_call(message: &[u8]) -> Option<(&str, i32)> {
    let (length, rest) = message.get(4..)?.split_first_chunk()?;
    let (method, rest) = rest.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)?;
    Some((str::from_utf8(method).ok()?, i32::from_be_bytes(*rest.first_chunk()?)))
}
