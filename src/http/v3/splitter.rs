//! Finds where each object ends in JSON that arrives in pieces. It looks at each byte once, however small the
//! pieces are, and leaves all other checks to the parser.

use bytes::{Buf, Bytes, BytesMut};

/// Follows JSON text in and out of its strings.
#[derive(Default)]
pub(super) struct Quoting {
    is_open: bool,
    is_escaped: bool,
}

impl Quoting {
    /// Whether the next byte is part of a string.
    pub(super) fn covers(&mut self, byte: u8) -> bool {
        let was_open = self.is_open;
        self.is_open ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = self.is_open && byte == b'\\' && !self.is_escaped;
        was_open || self.is_open
    }
}

#[derive(Default)]
pub(super) struct Splitter {
    buffer: BytesMut,
    scanned_bytes: usize,
    depth: usize,
    quoting: Quoting,
}

/// What follows is no object, so there is no telling where the next one begins.
pub(super) struct NotAnObject;

impl Splitter {
    pub(super) fn push(&mut self, piece: &[u8]) {
        self.buffer.extend_from_slice(piece);
    }

    /// After `next` has given nothing: the size of an object that has begun.
    pub(super) fn held_bytes(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn next(&mut self) -> Result<Option<Bytes>, NotAnObject> {
        if self.depth == 0 {
            self.buffer.advance(self.buffer.len() - self.buffer.trim_ascii_start().len());
            match self.buffer.first() {
                Some(b'{') => {}
                Some(_) => return Err(NotAnObject),
                // A large object's memory is not kept while the stream is idle.
                None => self.buffer = BytesMut::new(),
            }
        }
        while let Some(&byte) = self.buffer.get(self.scanned_bytes) {
            self.scanned_bytes += 1;
            match byte {
                _ if self.quoting.covers(byte) => {}
                b'{' => self.depth += 1,
                b'}' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 {
                return Ok(Some(self.buffer.split_to(std::mem::take(&mut self.scanned_bytes)).freeze()));
            }
        }
        Ok(None)
    }
}
