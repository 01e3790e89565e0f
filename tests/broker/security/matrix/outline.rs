//! Reduces a reply to what rights decide: its errors, and which kinds of data it gives away.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use kafka_protocol::ResponseError;
use regex::Regex;

pub(super) const CLOSED: &str = "closed";

/// Fields that are negative unless they tell something.
const NUMBERS: &[&str] = &[
    "base_offset",
    "committed_offset",
    "end_offset",
    "generation_id",
    "high_watermark",
    "last_stable_offset",
    "log_start_offset",
    "low_watermark",
    "node_id",
    "num_partitions",
    "offset",
    "producer_id",
];

/// A field of `Debug` output with the start of its value, a string, or a bracket.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#"b?"(?:[^"\\]|\\.)*""#;
    Regex::new(&format!(r"(\w+): (?:Some\()?(\[\]|\[|-?\d+|{string})|{string}|\[|\]")).unwrap()
});

/// Gives, in sorted order:
/// - each list that is not empty, as `list`, and each error, as `Error` or `list:Error`;
/// - each of `NUMBERS` that has a value, and `records` if there are any;
/// - each set of authorized operations;
/// - `reveals-WHAT` for each `(WHAT, text)` of `unsaid` that the reply holds.
pub(super) fn of(reply: &str, unsaid: &[(&str, String)]) -> String {
    let (mut words, mut lists) = (BTreeSet::new(), Vec::new());
    for token in TOKEN.captures_iter(reply) {
        let part = |index| token.get(index).map(|part| part.as_str());
        let (field, value) = (part(1).unwrap_or_default(), part(2).or(part(0)).unwrap());
        let word = match (value, value.parse::<i64>()) {
            ("[", _) => {
                lists.push(field);
                Some(field.to_owned())
            }
            ("]", _) => lists.pop().and(None),
            // The topic has been created all the same.
            (_, Ok(1..)) if field == "topic_config_error_code" => Some("configs-withheld".to_owned()),
            (_, Ok(code)) if field.ends_with("error_code") => ResponseError::try_from_code(code as i16)
                .map(|error| lists.last().map_or(format!("{error:?}"), |list| format!("{list}:{error:?}"))),
            (_, Ok(bits @ 0..)) if field.ends_with("authorized_operations") => {
                Some(format!("{field}={bits:#x}"))
            }
            (_, Ok(0..)) if NUMBERS.contains(&field) => Some(field.to_owned()),
            _ => (field == "records" && value != r#"b"""#).then(|| field.to_owned()),
        };
        words.extend(word);
    }
    let revealed = unsaid.iter().filter(|(_, text)| reply.contains(text));
    words.extend(revealed.map(|(what, _)| format!("reveals-{what}")));
    if words.is_empty() { "ok".into() } else { Vec::from_iter(words).join(" ") }
}
