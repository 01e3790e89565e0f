//! The types of settings: what each accepts, and how it says so.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Boolean,
    /// A whole number within these bounds.
    Integer(i64, i64),
    /// Bytes within these bounds, with an optional binary unit.
    Size(i64, i64),
    Fraction,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    /// `*`, or `PARTITION:BROKER` pairs.
    Replicas,
    List,
    Text,
    /// Text that no log, error or reply shows.
    Secret,
}

impl Kind {
    /// The value as Kafka's tools expect to read it, if `text` is of this kind.
    pub(super) fn normalise(self, text: &str) -> Option<String> {
        let text = text.trim();
        let list = || items(text).collect::<Vec<_>>().join(",");
        let within = |number: i64, min, max| (min..=max).contains(&number).then(|| number.to_string());
        let among = |choices: &[&str], text: &str| {
            choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)).map(|choice| choice.to_string())
        };
        match self {
            Kind::Boolean => among(&["true", "false"], text),
            Kind::Integer(min, max) => within(text.parse().ok()?, min, max),
            Kind::Size(min, max) => within(parse_size(text)?, min, max),
            Kind::Fraction => (0.0..=1.0).contains(&text.parse::<f64>().ok()?).then(|| text.to_owned()),
            Kind::OneOf(choices) => among(choices, text),
            Kind::AnyOf(choices) => {
                let mut chosen = Vec::new();
                for item in items(text).map(|item| among(choices, item)) {
                    chosen.extend(Some(item?).filter(|item| !chosen.contains(item)));
                }
                Some(chosen.join(","))
            }
            Kind::Replicas => (text == "*" || items(text).all(is_replica)).then(list),
            Kind::List => Some(list()),
            Kind::Text | Kind::Secret => Some(text.to_owned()),
        }
    }

    /// The type's code in DescribeConfigs.
    pub(super) fn wire_type(self) -> i8 {
        match self {
            Kind::Boolean => 1,
            Kind::OneOf(_) | Kind::Text => 2,
            Kind::Integer(_, max) | Kind::Size(_, max) if max <= i32::MAX.into() => 3,
            Kind::Integer(..) | Kind::Size(..) => 5,
            Kind::Fraction => 6,
            Kind::AnyOf(_) | Kind::Replicas | Kind::List => 7,
            Kind::Secret => 9,
        }
    }
}

/// Completes "expected ...".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Kind::Boolean => write!(f, "true or false"),
            Kind::Integer(i64::MIN, i64::MAX) => write!(f, "a whole number"),
            Kind::Integer(min, i64::MAX) => write!(f, "a whole number, at least {min}"),
            Kind::Integer(min, max) => write!(f, "a whole number from {min} to {max}"),
            Kind::Size(i64::MIN, i64::MAX) => write!(f, "a size in bytes, K, M or G"),
            Kind::Size(min, i64::MAX) => write!(f, "a size in bytes, K, M or G, at least {min}"),
            Kind::Size(min, max) => write!(f, "a size in bytes, K, M or G, from {min} to {max}"),
            Kind::Fraction => write!(f, "a number from 0 to 1"),
            Kind::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Kind::AnyOf(choices) => write!(f, "any of {}", choices.join(", ")),
            Kind::Replicas => write!(f, "* or a list of PARTITION:BROKER"),
            Kind::List => write!(f, "a list"),
            Kind::Text => write!(f, "text"),
            Kind::Secret => write!(f, "a secret"),
        }
    }
}

/// The members of a comma-separated list.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn is_replica(item: &str) -> bool {
    let is_id = |text: &str| text.parse::<u32>().is_ok();
    item.split_once(':').is_some_and(|(partition, broker)| is_id(partition) && is_id(broker))
}

/// `M`, `MB`, `Mi` and `MiB` all mean 2^20, since people who write `MB` for memory mean that.
pub(crate) fn parse_size(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let (number, unit) = (number.trim_end(), unit.to_ascii_lowercase());
    let shift = match unit.strip_suffix('b').unwrap_or(&unit) {
        "" => return number.parse().ok(),
        "k" | "ki" => 10,
        "m" | "mi" => 20,
        "g" | "gi" => 30,
        "t" | "ti" => 40,
        _ => return None,
    };
    let bytes = number.parse::<f64>().ok()? * (1_u64 << shift) as f64;
    (0.0..i64::MAX as f64).contains(&bytes).then_some(bytes as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        for text in ["1610612736", "1536M", "1536 mb", "1536Mi", "1.5GiB", "1572864k", "1610612736B"] {
            assert_eq!(parse_size(text), Some(1536 << 20), "{text}");
        }
        for text in ["", "M", "1.5", "1,5G", "-1G", "1e3", "infG", "2X", "9999999999T"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
