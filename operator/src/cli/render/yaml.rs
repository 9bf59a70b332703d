//! YAML as kubectl reads it, which is version 1.1: `on` is a boolean and `0644` is octal.

use std::io::Read;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::{Error, UserMessageFormatter};

const LARGEST_FILE: usize = 4 << 20;
const DEEPEST_NESTING: usize = 64;

/// The YAML documents or JSON values in `source`, less the empty ones.
pub(super) fn read(source: impl Read) -> anyhow::Result<Vec<Value>> {
    let mut bytes = Vec::new();
    source.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes).context("cannot be read")?;
    ensure!(bytes.len() <= LARGEST_FILE, "is larger than 4 MiB; pass only the NebulaClusters");
    // Snippets are off because the lines around a fault may be a Secret's.
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST_NESTING,
            max_total_scalar_bytes: 2 * LARGEST_FILE,
            enforce_alias_anchor_ratio: false,
        },
    };
    // Files that were joined keep their byte order marks.
    let text = decode(bytes)?.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let mut documents: Vec<Value> = match super::json::read(&text) {
        Some(values) => values?,
        None => serde_saphyr::from_multiple_with_options(&text, options)
            .map_err(|error| explain(&error, &text))?,
    };
    documents.retain(|document| !document.is_null());
    documents.iter_mut().for_each(drop_zero_fractions);
    Ok(documents)
}

/// A no-break space comes with text from a web page, and cannot be seen.
fn explain(error: &Error, text: &str) -> anyhow::Error {
    let fault = error.render_with_formatter(&UserMessageFormatter);
    match (1..).zip(text.lines()).find(|(_, line)| line.contains('\u{a0}')) {
        Some((line, _)) => anyhow!("{fault}; line {line} has a no-break space, so type it again"),
        None => anyhow!(fault),
    }
}

/// Windows PowerShell's `>` writes UTF-16.
fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return utf8(bytes),
    };
    let (pairs, []) = bytes.as_chunks() else { bail!("ends in half a UTF-16 character") };
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
    text.context("is not valid UTF-16; save it as UTF-8")
}

fn utf8(bytes: Vec<u8>) -> anyhow::Result<String> {
    let valid = str::from_utf8(&bytes).map_or_else(|error| error.valid_up_to(), str::len);
    let text = bytes[..valid].iter().take_while(|byte| **byte != 0);
    let line = 1 + text.filter(|byte| **byte == b'\n').count();
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.with_context(|| format!("line {line} is not UTF-8 text; save the file as UTF-8"))
}

/// kubectl sends `1.0` and `1e3` as integers.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok());
            *number = whole.map_or_else(|| number.clone(), Into::into);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        _ => {}
    }
}

/// The objects as YAML documents, with every string quoted that kubectl would read otherwise.
pub fn to_yaml(objects: &[Value]) -> anyhow::Result<String> {
    let document = |object| {
        let options = serde_saphyr::ser_options! {
            folded_wrap_chars: LARGEST_FILE,
            prefer_block_scalars: suits_blocks(object),
        };
        serde_saphyr::to_string_with_options(object, options)
    };
    Ok(objects.iter().map(document).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

/// kubectl takes a tab at the start of a block for indentation.
fn suits_blocks(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.starts_with(char::is_whitespace),
        Value::Array(items) => items.iter().all(suits_blocks),
        Value::Object(fields) => fields.values().all(suits_blocks),
        _ => true,
    }
}
