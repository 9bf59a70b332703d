//! Encodes calls.

use super::*;

/// A struct being encoded, field by field.
#[derive(Clone, Default)]
pub(crate) struct Struct(Vec<u8>);

impl Struct {
    pub(crate) fn bool(self, id: i16, value: bool) -> Self {
        self.field(BOOL, id).raw(&[value.into()])
    }

    pub(crate) fn i16(self, id: i16, value: i16) -> Self {
        self.field(I16, id).raw(&value.to_be_bytes())
    }

    pub(crate) fn i32(self, id: i16, value: i32) -> Self {
        self.field(I32, id).raw(&value.to_be_bytes())
    }

    pub(crate) fn i64(self, id: i16, value: i64) -> Self {
        self.field(I64, id).raw(&value.to_be_bytes())
    }

    pub(crate) fn text(self, id: i16, value: &str) -> Self {
        self.field(BINARY, id).sized(value)
    }

    pub(crate) fn nested(self, id: i16, value: &Self) -> Self {
        self.field(STRUCT, id).closed(value)
    }

    pub(crate) fn texts(self, id: i16, values: &[String]) -> Self {
        let list = self.field(LIST, id).raw(&[BINARY]).length(values.len());
        values.iter().fold(list, |list, value| list.sized(value))
    }

    pub(crate) fn i64s(self, id: i16, values: &[i64]) -> Self {
        let list = self.field(LIST, id).raw(&[I64]).length(values.len());
        values.iter().fold(list, |list, value| list.raw(&value.to_be_bytes()))
    }

    pub(crate) fn list_of_one_i32(self, id: i16, value: i32) -> Self {
        self.field(LIST, id).raw(&[I32]).length(1).raw(&value.to_be_bytes())
    }

    pub(crate) fn list_of_one(self, id: i16, value: &Self) -> Self {
        self.field(LIST, id).raw(&[STRUCT]).length(1).closed(value)
    }

    /// The frame that calls `method` with this struct as its request.
    pub(crate) fn call(&self, method: &str, sequence: i32) -> Vec<u8> {
        let header = Self::default().raw(&VERSION).raw(&[CALL]).sized(method);
        let message = header.raw(&sequence.to_be_bytes()).nested(1, self).raw(&[STOP]);
        Self::default().length(message.0.len()).raw(&message.0).0
    }

    fn field(self, kind: u8, id: i16) -> Self {
        self.raw(&[kind]).raw(&id.to_be_bytes())
    }

    fn closed(self, value: &Self) -> Self {
        self.raw(&value.0).raw(&[STOP])
    }

    fn sized(self, value: &str) -> Self {
        self.length(value.len()).raw(value.as_bytes())
    }

    // gRPC's message limit keeps every length far below 2 GiB.
    fn length(self, length: usize) -> Self {
        self.raw(&(length as u32).to_be_bytes())
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}
