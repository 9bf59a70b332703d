//! Thrift messages as trees, with no schema.

use std::collections::BTreeMap;

use thrift::{
    ProtocolError, ProtocolErrorKind,
    protocol::{
        TBinaryInputProtocol, TBinaryOutputProtocol, TCompactOutputProtocol, TFieldIdentifier,
        TInputProtocol, TListIdentifier, TMapIdentifier, TMessageIdentifier, TMessageType,
        TOutputProtocol, TStructIdentifier, TType,
    },
};

use crate::Addr;

const MAX_DEPTH: usize = 32;

/// A value of one of the types that the meta service uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A boolean.
    Bool(bool),
    /// A 16-bit integer.
    I16(i16),
    /// A 32-bit integer or an enum.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A string or binary.
    Bytes(Vec<u8>),
    /// A struct or union, by field id.
    Struct(BTreeMap<i16, Value>),
    /// A list, with the type of its items.
    List(TType, Vec<Value>),
    /// A map, with the types of its keys and values.
    Map(TType, TType, Vec<(Value, Value)>),
}

/// A call, reply or exception.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The method's name.
    pub method: String,
    /// Which of the three it is.
    pub kind: TMessageType,
    /// Pairs a reply with its call.
    pub sequence: i32,
    /// A call has its request as field 1, a reply its response as field 0.
    pub body: Value,
}

impl Message {
    /// Reads the strict binary protocol.
    pub fn decode(bytes: &[u8]) -> thrift::Result<Self> {
        let mut input = TBinaryInputProtocol::new(bytes, true);
        let header = input.read_message_begin()?;
        let body = Value::read(&mut input, TType::Struct, MAX_DEPTH)?
            .unwrap_or(Value::Struct(BTreeMap::new()));
        Ok(Self {
            method: header.name,
            kind: header.message_type,
            sequence: header.sequence_number,
            body,
        })
    }

    /// Writes the strict binary protocol.
    pub fn encode(&self) -> thrift::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut output = TBinaryOutputProtocol::new(&mut bytes, true);
        output.write_message_begin(&TMessageIdentifier::new(
            &*self.method,
            self.kind,
            self.sequence,
        ))?;
        self.body.write(&mut output)?;
        Ok(bytes)
    }
}

impl Value {
    /// A struct with these fields.
    pub fn of(fields: impl IntoIterator<Item = (i16, Value)>) -> Self {
        Self::Struct(fields.into_iter().collect())
    }

    pub(super) fn list<T: Into<Value>>(kind: TType, items: impl IntoIterator<Item = T>) -> Self {
        Self::List(kind, items.into_iter().map(Into::into).collect())
    }

    /// Adds an optional field to a struct.
    pub(super) fn with(mut self, id: i16, value: Option<impl Into<Value>>) -> Self {
        if let (Self::Struct(fields), Some(value)) = (&mut self, value) {
            fields.insert(id, value.into());
        }
        self
    }

    /// A struct's field. A missing one reads as zero or empty, as it does for metad.
    pub fn field(&self, id: i16) -> &Value {
        match self {
            Self::Struct(fields) => fields.get(&id),
            _ => None,
        }
        .unwrap_or(&Self::Bool(false))
    }

    /// The 32-bit integer, or zero.
    pub fn int(&self) -> i32 {
        if let Self::I32(number) = self { *number } else { 0 }
    }

    /// The string, or an empty one.
    pub fn text(&self) -> String {
        if let Self::Bytes(bytes) = self {
            String::from_utf8_lossy(bytes).into()
        } else {
            String::new()
        }
    }

    /// The list's items, or none.
    pub fn items(&self) -> &[Value] {
        if let Self::List(_, items) = self { items } else { &[] }
    }

    pub(super) fn is_true(&self) -> bool {
        *self == Self::Bool(true)
    }

    pub(super) fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    pub(super) fn to_compact(&self) -> thrift::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write(&mut TCompactOutputProtocol::new(&mut bytes))?;
        Ok(bytes)
    }

    /// Skips a value of a type that the meta service has no use for.
    fn read(
        input: &mut dyn TInputProtocol,
        kind: TType,
        depth: usize,
    ) -> thrift::Result<Option<Self>> {
        let too_deep = || ProtocolError::new(ProtocolErrorKind::DepthLimit, "nested too deeply");
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        Ok(Some(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I16 => Self::I16(input.read_i16()?),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct => {
                let mut fields = BTreeMap::new();
                loop {
                    let field = input.read_field_begin()?;
                    let Some(id) = field.id.filter(|_| field.field_type != TType::Stop) else {
                        break Self::Struct(fields);
                    };
                    fields.extend(
                        Self::read(input, field.field_type, depth)?.map(|value| (id, value)),
                    );
                }
            }
            TType::List => {
                let list = input.read_list_begin()?;
                let mut items = Vec::new();
                for _ in 0..list.size {
                    items.extend(Self::read(input, list.element_type, depth)?);
                }
                Self::List(list.element_type, items)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let keys = map.key_type.unwrap_or(TType::Stop);
                let values = map.value_type.unwrap_or(TType::Stop);
                let mut entries = Vec::new();
                for _ in 0..map.size {
                    let key = Self::read(input, keys, depth)?;
                    entries.extend(key.zip(Self::read(input, values, depth)?));
                }
                Self::Map(keys, values, entries)
            }
            other => return input.skip(other).map(|()| None),
        }))
    }

    fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => output.write_bool(*value),
            Self::I16(value) => output.write_i16(*value),
            Self::I32(value) => output.write_i32(*value),
            Self::I64(value) => output.write_i64(*value),
            Self::Bytes(bytes) => output.write_bytes(bytes),
            Self::Struct(fields) => {
                output.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, value) in fields {
                    let field_type = value.kind();
                    output.write_field_begin(&TFieldIdentifier {
                        name: None,
                        field_type,
                        id: Some(*id),
                    })?;
                    value.write(output)?;
                    output.write_field_end()?;
                }
                output.write_field_stop()?;
                output.write_struct_end()
            }
            Self::List(kind, items) => {
                output.write_list_begin(&TListIdentifier::new(*kind, count(items)?))?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Self::Map(keys, values, entries) => {
                output.write_map_begin(&TMapIdentifier::new(*keys, *values, count(entries)?))?;
                entries
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .try_for_each(|v| v.write(output))
            }
        }
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Map(..) => TType::Map,
        }
    }
}

fn count<T>(items: &[T]) -> Result<i32, ProtocolError> {
    let too_many = |_| ProtocolError::new(ProtocolErrorKind::SizeLimit, "too many items");
    items.len().try_into().map_err(too_many)
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::I32(number)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::I32(count.try_into().unwrap_or(i32::MAX))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<&Addr> for Value {
    fn from(addr: &Addr) -> Self {
        Self::of([(1, (*addr.host).into()), (2, i32::from(addr.port).into())])
    }
}
