//! Reads a flat struct in the compact encoding, which metad uses for the moves of a job.

use super::Cursor;
use crate::Failure;

/// A field's value.
pub(crate) enum Scalar<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
}

/// The field with that id, if the struct has it.
pub(crate) fn field(encoded: &[u8], wanted: i64) -> Result<Option<Scalar<'_>>, Failure> {
    let mut cursor = Cursor(encoded);
    let mut id = 0i64;
    loop {
        let header = cursor.byte()?;
        if header == 0 {
            return Ok(None);
        }
        id = match header >> 4 {
            0 => zigzag(varint(&mut cursor)?),
            delta => id.saturating_add(delta.into()),
        };
        let value = match header & 0x0f {
            kind @ (1 | 2) => Scalar::Integer((kind == 1).into()),
            3 => Scalar::Integer(cursor.byte()?.into()),
            4..=6 => Scalar::Integer(zigzag(varint(&mut cursor)?)),
            8 => {
                let length = usize::try_from(varint(&mut cursor)?).map_err(Failure::bad_reply)?;
                Scalar::Bytes(cursor.take(length)?)
            }
            kind => return Err(Failure::bad_reply(format_args!("compact type {kind} in a move"))),
        };
        if id == wanted {
            return Ok(Some(value));
        }
    }
}

fn varint(cursor: &mut Cursor<'_>) -> Result<u64, Failure> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = cursor.byte()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Failure::bad_reply("an integer is too long"))
}

fn zigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}
