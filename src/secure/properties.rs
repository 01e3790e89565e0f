//! Reads a Java properties file into keys and values, each with the line that it starts on.
//!
//! It is more lenient than Java in what editors add unseen: a byte-order mark, UTF-16, and blanks
//! after a value or after the backslash that continues a line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[cfg_attr(test, derive(Debug, PartialEq))]
pub(crate) struct Property {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) line: usize,
}

pub(crate) fn read(path: &Path) -> Result<Vec<Property>, String> {
    let fault = |cause: &str| format!("cannot read the settings file {path:?}: {cause}");
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fault(&format!("{error}: name a properties file, or none for the defaults")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(fault("it is over 1 MiB: name a properties file"));
    }
    let text = decode(&bytes).ok_or_else(|| fault("it is not text in a known encoding: save it as UTF-8"))?;
    parse(&text).map_err(|line| {
        format!(
            "{}: \\u must be followed by the four hex digits of a character: write \\\\ for a backslash",
            place(path, line)
        )
    })
}

/// How messages name a line of a file.
pub(crate) fn place(path: &Path, line: usize) -> String {
    format!("{}:{line}", path.to_string_lossy().escape_debug())
}

fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        // Java itself reads Latin-1, so that is what an older file's comments are likely to be in.
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        },
    };
    (!text.contains('\0')).then_some(text)
}

/// Blanks, with the invisible characters that pasting and joining files leave behind.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\u{1A}')
}

/// The error is the line of a malformed `\u` escape.
fn parse(text: &str) -> Result<Vec<Property>, usize> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank)).zip(1..);
    let mut properties = Vec::new();
    while let Some((mut piece, line)) = lines.next() {
        if piece.is_empty() || piece.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        while piece.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            whole.push_str(&piece[..piece.len() - 1]);
            piece = lines.next().map_or("", |(next, _)| next);
        }
        whole.push_str(piece);
        let (key, value) = split(&whole);
        let (key, value) = (unescape(key).ok_or(line)?, unescape(value).ok_or(line)?);
        properties.push(Property { key, value: value.trim().to_owned(), line });
    }
    Ok(properties)
}

/// A key ends at the first `=`, `:` or blank that no backslash escapes.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(is_blank))
}

fn unescape(text: &str) -> Option<String> {
    // Escapes name UTF-16 units, so one character may take two of them.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?))?;
                    units.push(unit as u16);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0C',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(bytes: &[u8]) -> Vec<String> {
        let properties = parse(&decode(bytes).unwrap()).unwrap();
        properties.iter().map(|found| format!("{} {}={}", found.line, found.key, found.value)).collect()
    }

    #[test]
    fn a_key_ends_at_an_equals_sign_a_colon_or_a_blank() {
        let text = "a=1\n b : x:y=z \t\nc 3\nd\ne\u{A0}=\u{A0}5\nf==6";
        assert_eq!(pairs(text.as_bytes()), ["1 a=1", "2 b=x:y=z", "3 c=3", "4 d=", "5 e=5", "6 f==6"]);
    }

    #[test]
    fn lines_are_counted_through_comments_continuations_and_every_line_ending() {
        let text = "# a comment does not continue \\\r\na=1,\\ \r\n   2,\\\r  #3\n  ! no\n\nb=c:\\\\\nc=\\";
        assert_eq!(pairs(text.as_bytes()), ["2 a=1,2,#3", "7 b=c:\\", "8 c="]);
    }

    #[test]
    fn escapes_are_those_of_java() {
        assert_eq!(pairs(br"a\ b\=c=X\://\u00e9\t\uD83D\uDE00"), ["1 a b=c=X://é\t😀"]);
        assert_eq!(parse("a=1\nb=C:\\users"), Err(2));
    }

    #[test]
    fn every_encoding_that_editors_save_gives_the_same_values() {
        let units = || "\u{FEFF}a=é\r\n".encode_utf16();
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = units().flat_map(u16::to_be_bytes).collect();
        for bytes in ["a=é".as_bytes(), "\u{FEFF}a=é".as_bytes(), b"a=\xE9", &little, &big] {
            assert_eq!(pairs(bytes), ["1 a=é"]);
        }
        assert_eq!(decode(&little[2..]), None);
    }

    proptest! {
        #[test]
        fn any_text_gives_properties_or_a_line_within_it(text in "[a=:#u0é \\\\\n]{0,40}") {
            let last_line = parse(&text).map_or_else(|line| line, |all| all.last().map_or(1, |p| p.line));
            prop_assert!(last_line <= text.split('\n').count());
        }
    }
}
