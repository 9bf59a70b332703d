//! Decodes replies in place: a value is a view of the frame, so no length in it can cost memory.

use tokio::sync::SemaphorePermit;

use super::*;
use crate::Failure;

/// NebulaGraph's replies nest six deep.
const MAX_DEPTH: u8 = 32;

type Result<T> = std::result::Result<T, Failure>;

/// A whole, well-formed reply.
pub(crate) struct Reply {
    message: Vec<u8>,
    body: usize,
    /// Its share of the memory for replies, which is given back when it is dropped.
    _room: Option<SemaphorePermit<'static>>,
}

impl Reply {
    /// Checks that `message`, a frame without its length, answers that call.
    pub(crate) fn parse(message: Vec<u8>, method: &str, sequence: i32) -> Result<Self> {
        let mut cursor = Cursor(&message);
        if cursor.array()? != VERSION {
            return Err(Failure::bad_reply("not binary Thrift; check the port and the TLS flags"));
        }
        let kind = cursor.byte()?;
        let name = cursor.value(BINARY, 0)?.bytes()?;
        let answered = i32::from_be_bytes(cursor.array()?);
        let body = message.len() - cursor.0.len();
        let result = cursor.value(STRUCT, 0)?;

        if kind == EXCEPTION {
            let cause = String::from_utf8_lossy(result.field(1)?.bytes()?);
            return Err(Failure::bad_reply(format_args!("{method} threw: {cause:.200}")));
        }
        if kind != REPLY || name != method.as_bytes() || answered != sequence {
            return Err(Failure::bad_reply(format_args!("not the answer to {method}")));
        }
        Ok(Self { message, body, _room: None })
    }

    pub(super) fn holding(self, room: Option<SemaphorePermit<'static>>) -> Self {
        Self { _room: room, ..self }
    }

    /// The bytes after the header, which are the same whenever the answer is.
    pub(crate) fn body(&self) -> &[u8] {
        &self.message[self.body..]
    }

    /// The response struct.
    pub(crate) fn response(&self) -> Result<Value<'_>> {
        Value { kind: STRUCT, bytes: self.body() }.field(0)
    }
}

/// One encoded value.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    kind: u8,
    bytes: &'a [u8],
}

impl<'a> Value<'a> {
    /// A field that the daemons always write. Its absence is an error, never a default.
    pub(crate) fn field(self, id: i16) -> Result<Self> {
        self.optional(id)?.ok_or_else(|| Failure::bad_reply(format_args!("field {id} is missing")))
    }

    pub(crate) fn optional(self, id: i16) -> Result<Option<Self>> {
        let mut cursor = self.open(STRUCT)?;
        while let Some((found, value)) = cursor.next_field(0)? {
            if found == id {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub(crate) fn bool(self) -> Result<bool> {
        Ok(self.open(BOOL)?.byte()? != 0)
    }

    pub(crate) fn i16(self) -> Result<i16> {
        self.open(I16)?.array().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(self) -> Result<i32> {
        self.open(I32)?.array().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(self) -> Result<i64> {
        self.open(I64)?.array().map(i64::from_be_bytes)
    }

    pub(crate) fn bytes(self) -> Result<&'a [u8]> {
        let mut cursor = self.open(BINARY)?;
        let length = cursor.length()?;
        cursor.take(length)
    }

    pub(crate) fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(Failure::bad_reply)
    }

    pub(crate) fn items(self) -> Result<impl Iterator<Item = Result<Self>>> {
        let mut cursor = self.open(LIST)?;
        let kind = cursor.byte()?;
        Ok((0..cursor.length()?).map(move |_| cursor.value(kind, 0)))
    }

    pub(crate) fn entries(self) -> Result<impl Iterator<Item = Result<(Self, Self)>>> {
        let mut cursor = self.open(MAP)?;
        let [key, value] = cursor.array()?;
        Ok((0..cursor.length()?).map(move |_| Ok((cursor.value(key, 0)?, cursor.value(value, 0)?))))
    }

    fn open(self, kind: u8) -> Result<Cursor<'a>> {
        if self.kind != kind {
            return Err(Failure::bad_reply(format_args!("type {} in place of {kind}", self.kind)));
        }
        Ok(Cursor(self.bytes))
    }
}

impl<'a> Cursor<'a> {
    /// Every item takes a byte at least, so a count beyond what is left cannot be true.
    fn length(&mut self) -> Result<usize> {
        usize::try_from(i32::from_be_bytes(self.array()?))
            .ok()
            .filter(|length| *length <= self.0.len())
            .ok_or_else(|| Failure::bad_reply("a length runs past the end"))
    }

    fn next_field(&mut self, depth: u8) -> Result<Option<(i16, Value<'a>)>> {
        match self.byte()? {
            STOP => Ok(None),
            kind => Ok(Some((i16::from_be_bytes(self.array()?), self.value(kind, depth)?))),
        }
    }

    fn value(&mut self, kind: u8, depth: u8) -> Result<Value<'a>> {
        let start = self.0;
        self.skip(kind, depth + 1)?;
        Ok(Value { kind, bytes: &start[..start.len() - self.0.len()] })
    }

    fn skip(&mut self, kind: u8, depth: u8) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Failure::bad_reply("nested too deeply"));
        }
        let size = match kind {
            BINARY => self.length()?,
            STRUCT => {
                while self.next_field(depth)?.is_some() {}
                0
            }
            LIST | SET | MAP => {
                let kinds = self.take(if kind == MAP { 2 } else { 1 })?;
                let count = self.length()?;
                // A listing of hosts has a number for every copy of every partition. Skipping those
                // one by one would hold up the process's other work.
                match kinds.iter().map(|kind| fixed_size(*kind)).sum::<Option<usize>>() {
                    Some(size) => size.saturating_mul(count),
                    None => {
                        for _ in 0..count {
                            kinds.iter().try_for_each(|kind| self.skip(*kind, depth + 1))?;
                        }
                        0
                    }
                }
            }
            _ => fixed_size(kind)
                .ok_or_else(|| Failure::bad_reply(format_args!("unknown type {kind}")))?,
        };
        self.take(size).map(drop)
    }
}

/// The bytes that every value of a type takes, if that is always the same.
fn fixed_size(kind: u8) -> Option<usize> {
    match kind {
        BOOL | I8 => Some(1),
        I16 => Some(2),
        I32 | FLOAT => Some(4),
        I64 | DOUBLE => Some(8),
        _ => None,
    }
}
