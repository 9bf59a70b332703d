//! As much of Thrift as the gateway needs: framed binary calls, and compact structs in job listings.

pub(crate) mod compact;
mod connection;
mod read;
mod write;

pub(crate) use connection::Connection;
pub(crate) use read::{Reply, Value};
pub(crate) use write::Struct;

const STOP: u8 = 0;
const BOOL: u8 = 2;
const I8: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const BINARY: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;
const FLOAT: u8 = 19;

const VERSION: [u8; 3] = [0x80, 0x01, 0x00];
const CALL: u8 = 1;
const REPLY: u8 = 2;
const EXCEPTION: u8 = 3;

/// The unread part of some bytes.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], crate::Failure> {
        let (taken, rest) =
            self.0.split_at_checked(count).ok_or_else(|| crate::Failure::bad_reply("cut short"))?;
        self.0 = rest;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], crate::Failure> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    fn byte(&mut self) -> Result<u8, crate::Failure> {
        self.array().map(|[byte]| byte)
    }
}
