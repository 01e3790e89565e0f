//! Writes the protocol's primitive types, in the classic or the flexible encoding.

use bytes::{BufMut, BytesMut};

use super::TopicRef;

/// The size of the length in front of every frame.
pub(super) const PREFIX_BYTES: usize = 4;

/// How one version of one reply is laid out.
#[derive(Clone, Copy)]
pub(crate) struct Writer {
    pub(crate) flexible: bool,
    pub(crate) topic_ids: bool,
}

impl Writer {
    /// Starts a frame, leaving its length to be filled in.
    #[inline]
    pub(super) fn header(self, out: &mut BytesMut, correlation_id: i32) {
        out.put_slice(&[0; PREFIX_BYTES]);
        out.put_i32(correlation_id);
        self.end_struct(out);
    }

    /// The length of an array or of bytes, with `None` for null.
    #[inline]
    pub(crate) fn length(self, out: &mut BytesMut, length: Option<usize>) {
        if self.flexible {
            Self::varint(out, length.map_or(0, |length| length + 1));
        } else {
            out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    /// Cuts `text` to the longest string that the protocol allows.
    #[inline]
    pub(crate) fn string(self, out: &mut BytesMut, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        if self.flexible {
            self.length(out, text.map(str::len));
        } else {
            out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        out.put_slice(text.unwrap_or_default().as_bytes());
    }

    /// A topic of the kind that this version lacks comes out as the empty name or the zero id, which no
    /// topic has.
    #[inline]
    pub(super) fn topic(self, out: &mut BytesMut, topic: &TopicRef) {
        match (topic, self.topic_ids) {
            (TopicRef::Name(name), false) => self.string(out, Some(name)),
            (TopicRef::Id(id), true) => out.put_slice(&id.0),
            (TopicRef::Id(_), false) => self.string(out, Some("")),
            (TopicRef::Name(_), true) => out.put_slice(&[0; 16]),
        }
    }

    /// Says that there are no tagged fields.
    #[inline]
    pub(crate) fn end_struct(self, out: &mut BytesMut) {
        if self.flexible {
            out.put_u8(0);
        }
    }

    #[inline]
    pub(crate) fn varint(out: &mut BytesMut, mut value: usize) {
        while value >= 0x80 {
            out.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        out.put_u8(value as u8);
    }
}

/// The prefix of a frame that has `frame_bytes` with it.
#[inline]
pub(super) fn prefix(frame_bytes: usize) -> [u8; PREFIX_BYTES] {
    i32::try_from(frame_bytes - PREFIX_BYTES).expect("a reply is smaller than 2 GiB").to_be_bytes()
}
