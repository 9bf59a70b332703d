//! JSON as kubectl reads it: any number of values in a row, which is what `jq` prints.

use std::{collections::BTreeSet, fmt};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// The values in `text`, or `None` if it is for the YAML reader. YAML may begin with a bracket too,
/// and may put `---` between JSON documents.
pub(super) fn read(text: &str) -> Option<serde_json::Result<Vec<Value>>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut checked = serde_json::Deserializer::from_str(text).into_iter::<UniqueKeys>();
    if let Some(error) = checked.find_map(Result::err) {
        let (read, rest) = text.split_at(checked.byte_offset());
        let is_stream = !read.trim().is_empty() && rest.trim_start().starts_with(['{', '[']);
        return (is_stream || error.is_data()).then_some(Err(error));
    }
    Some(serde_json::Deserializer::from_str(text).into_iter().collect())
}

/// Any JSON value with no key twice in one object. `Value` would silently keep the last one.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut keys = BTreeSet::new();
        while let Some((key, Self)) = map.next_entry::<String, Self>()? {
            if let Some(key) = keys.replace(key) {
                return Err(Error::custom(format!(
                    "duplicate mapping key `{}`",
                    key.escape_debug()
                )));
            }
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}
