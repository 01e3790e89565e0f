//! Walks a request by its shape before the kafka-protocol crate decodes it.
//!
//! The crate reserves memory for any count that the wire claims. After this walk, every count that it will
//! meet is true and their sum is bounded. That holds only while both read the same bytes as counts, so
//! whatever the crate might read another way is refused.

use super::Malformed;
use super::reader::Reader;

/// The crate keeps unknown tagged fields in a B-tree, whose first node is the size of four elements.
const ELEMENTS_PER_UNKNOWN_TAG: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// This many bytes.
    Fixed(usize),
    Text,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
    /// A struct behind a byte that says whether it is there.
    Optional(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) kind: Kind,
    pub(super) tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

pub(super) const fn field(kind: Kind) -> Field {
    Field { kind, tag: None, first_version: 0, last_version: i16::MAX }
}

impl Field {
    pub(super) const fn since(self, first_version: i16) -> Self {
        Self { first_version, ..self }
    }

    pub(super) const fn until(self, last_version: i16) -> Self {
        Self { last_version, ..self }
    }

    pub(super) const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub(super) fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }
}

/// Moves `reader` past one struct of `fields`.
pub(super) fn check(reader: &mut Reader<'_>, fields: &[Field], version: i16) -> Result<(), Malformed> {
    let present = || fields.iter().filter(|field| field.is_in(version));
    for field in present().filter(|field| field.tag.is_none()) {
        check_value(reader, field.kind, version)?;
    }
    for _ in 0..reader.tag_count()? {
        let (tag, size_bytes) = (reader.varint()?, reader.varint()? as usize);
        let Some(field) = present().find(|field| field.tag == Some(tag)) else {
            reader.spend(ELEMENTS_PER_UNKNOWN_TAG)?;
            reader.take(size_bytes)?;
            continue;
        };
        // The crate reads a tag that it knows by its type, and ignores the size.
        let end = reader.position() + size_bytes;
        check_value(reader, field.kind, version)?;
        if reader.position() != end {
            return Err(Malformed::Field("a tagged field of the wrong size"));
        }
    }
    Ok(())
}

fn check_value(reader: &mut Reader<'_>, kind: Kind, version: i16) -> Result<(), Malformed> {
    match kind {
        Kind::Fixed(size_bytes) => reader.take(size_bytes).map(drop),
        Kind::Text => reader.string().map(drop),
        Kind::Bytes => reader.length().and_then(|length| reader.take(length.unwrap_or(0))).map(drop),
        Kind::Array(element) => {
            (0..reader.count()?.unwrap_or(0)).try_for_each(|_| check_value(reader, *element, version))
        }
        Kind::Struct(fields) => check(reader, fields, version),
        Kind::Optional(fields) => match reader.array()? {
            [1] => check(reader, fields, version),
            [0x80..=0xff] => Ok(()),
            _ => Err(Malformed::Field("a struct that is marked neither present nor null")),
        },
    }
}
