//! Where the next page begins. The reader holds it, so the broker keeps nothing between pages.

use std::fmt;
use std::str::FromStr;

use crate::admin::Error;

/// An offset for each partition that is read, in order. None is wherever the partition ends once it has a leader.
#[derive(Clone)]
pub(crate) struct Cursor(pub(super) Vec<Option<i64>>);

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cursor, Error> {
        let offset = |part: &str| match (part, part.parse()) {
            ("end", _) => Ok(None),
            (_, Ok(offset @ 0..)) => Ok(Some(offset)),
            _ => Err(Error::Invalid("the cursor is not one that an earlier page gave".into())),
        };
        text.split('.').map(offset).collect::<Result<_, _>>().map(Cursor)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|offset| offset.map_or("end".into(), |offset| offset.to_string()));
        f.write_str(&Vec::from_iter(parts).join("."))
    }
}
