//! Reads the protocol's primitive types from untrusted bytes, and counts the elements that they claim.

use super::{MAX_ELEMENTS, Malformed};

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    total_bytes: usize,
    /// Whether lengths are varints and structs end in tagged fields.
    pub(super) flexible: bool,
    elements_left: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, total_bytes: bytes.len(), flexible, elements_left: MAX_ELEMENTS }
    }

    pub(super) fn position(&self) -> usize {
        self.total_bytes - self.rest.len()
    }

    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        let Some((taken, rest)) = self.rest.split_at_checked(count) else {
            return Err(Malformed::Truncated);
        };
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let Some((taken, rest)) = self.rest.split_first_chunk() else {
            return Err(Malformed::Truncated);
        };
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    pub(crate) fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0;
        for index in 0..5 {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if value > u32::MAX.into() {
                break;
            }
            if byte < 0x80 {
                return Ok(value as u32);
            }
        }
        Err(Malformed::Field("a varint of more than 32 bits"))
    }

    /// The length of an array or of bytes, which is `None` for null and never more than what is left.
    #[inline]
    pub(crate) fn length(&mut self) -> Result<Option<usize>, Malformed> {
        let length = if self.flexible { i64::from(self.varint()?) - 1 } else { self.i32()?.into() };
        self.checked(length)
    }

    /// The bytes of a string, which are not yet known to be UTF-8.
    #[inline]
    pub(crate) fn string(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let length = if self.flexible { i64::from(self.varint()?) - 1 } else { self.i16()?.into() };
        if length > i16::MAX.into() {
            return Err(Malformed::Field("a string of more than 32767 bytes"));
        }
        self.checked(length)?.map(|length| self.take(length)).transpose()
    }

    #[inline]
    fn checked(&self, length: i64) -> Result<Option<usize>, Malformed> {
        match usize::try_from(length) {
            Ok(length) if length <= self.rest.len() => Ok(Some(length)),
            Ok(_) => Err(Malformed::Truncated),
            Err(_) if length == -1 => Ok(None),
            Err(_) => Err(Malformed::Field("a negative length")),
        }
    }

    /// The length of an array, charged to the request's limit.
    #[inline]
    pub(crate) fn count(&mut self) -> Result<Option<usize>, Malformed> {
        let count = self.length()?;
        self.spend(count.unwrap_or(0))?;
        Ok(count)
    }

    #[inline]
    pub(super) fn spend(&mut self, elements: usize) -> Result<(), Malformed> {
        if elements > self.elements_left {
            return Err(Malformed::TooManyElements);
        }
        self.elements_left -= elements;
        Ok(())
    }

    #[inline]
    pub(super) fn tag_count(&mut self) -> Result<u32, Malformed> {
        if self.flexible { self.varint() } else { Ok(0) }
    }

    #[inline]
    pub(super) fn skip_tags(&mut self) -> Result<(), Malformed> {
        for _ in 0..self.tag_count()? {
            self.spend(1)?;
            let (_tag, size_bytes) = (self.varint()?, self.varint()?);
            self.take(size_bytes as usize)?;
        }
        Ok(())
    }
}
