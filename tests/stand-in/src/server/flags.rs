//! The bodies of `GET /flags` and `PUT /flags`.

use serde_json::{Map, Value, json};

use crate::{Addr, FlagValue, Model};

pub(super) fn get(
    model: &Model,
    daemon: &Addr,
    names: &str,
    as_json: bool,
) -> Result<String, String> {
    let names: Vec<_> = names.split(',').filter(|name| !name.is_empty()).collect();
    let flags = model.get_flags(daemon, &names).map_err(|error| error.to_string())?.into_iter();
    if as_json {
        let entry =
            |(name, value): (_, Option<_>)| json!({ "name": name, "value": value.map(typed) });
        return Ok(format!("{:#}", json!({ "flags": flags.map(entry).collect::<Vec<_>>() })));
    }
    let line = |(name, value)| match value {
        Some(value) => format!("{name}={value}\n"),
        None => format!("{name}=nullptr\n"),
    };
    Ok(flags.map(line).collect())
}

pub(super) fn put(model: &mut Model, daemon: &Addr, body: &[u8]) -> Result<String, String> {
    let complaint = |message| format!("{:#}", json!({ "errorMessage": message }));
    let object = serde_json::from_slice::<Map<_, _>>(body).ok().filter(|flags| !flags.is_empty());
    let object = object.ok_or_else(|| complaint("Bad request"))?;
    let texts: Option<Vec<_>> = object.values().map(text).collect();
    let texts = texts.ok_or_else(|| complaint("Bad request parameter"))?;
    let values = object.keys().zip(&texts).map(|(name, text)| (name.as_str(), text.as_str()));
    let failed = model.set_flags(daemon, values).map_err(|error| error.to_string())?;
    let reply = if failed.is_empty() {
        json!({ "errCode": 0 })
    } else {
        json!({ "failedOptions": failed })
    };
    Ok(format!("{reply:#}"))
}

fn typed(value: FlagValue) -> Value {
    match value {
        FlagValue::Bool(value) => value.into(),
        FlagValue::Integer(value) => value.into(),
        // A whole number has no decimal point, whatever its type.
        FlagValue::Double(value) => value.to_string().parse().unwrap_or_default(),
        FlagValue::Text(value) => value.into(),
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(value) => Some(u8::from(*value).to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
