//! The value of `sasl.jaas.config`: `MODULE required name="value" ...;`.
//!
//! A misplaced quote can turn any part of it into a password, so no message repeats any part.

use std::collections::BTreeMap;

use super::Secret;

const FORM: &str = "write it as: MODULE required name=\"value\" ...;";
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Jaas {
    pub(crate) module: String,
    pub(crate) options: BTreeMap<String, Secret>,
}

impl Jaas {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(Secret::expose)
    }
}

/// Unlike Java, it does without the final semicolon.
pub(crate) fn parse(text: &str) -> Result<Jaas, String> {
    let mut rest = Rest(text);
    let module = rest.word().ok_or_else(|| format!("it names no login module: {FORM}"))?.to_owned();
    if !rest.word().is_some_and(|word| FLAGS.iter().any(|flag| flag.eq_ignore_ascii_case(word))) {
        return Err(format!("`required` must follow the login module: {FORM}"));
    }
    let mut options = BTreeMap::new();
    for number in 1.. {
        if rest.take(';') || rest.0.is_empty() {
            break;
        }
        let option = rest.value().filter(|_| rest.take('=')).and_then(|name| Some((name, rest.value()?)));
        let (name, value) = option.ok_or_else(|| {
            format!("option {number} lacks a name, an equals sign, a value or a closing quote: {FORM}")
        })?;
        options.insert(name, Secret::new(value));
    }
    rest.skip_blanks();
    if !rest.0.is_empty() {
        return Err("text follows the semicolon: give one login module".into());
    }
    Ok(Jaas { module, options })
}

/// What has not been read yet.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    /// Comments count as blanks.
    fn skip_blanks(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return,
            };
            self.0 = self.0[2..].split_once(end).map_or("", |(_, after)| after);
        }
    }

    fn take(&mut self, sign: char) -> bool {
        self.skip_blanks();
        let is_next = self.0.starts_with(sign);
        self.0 = self.0.strip_prefix(sign).unwrap_or(self.0);
        is_next
    }

    fn word(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        let end = self.0.find(|c: char| c.is_whitespace() || matches!(c, '=' | ';' | '"' | '\''));
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        (!word.is_empty()).then_some(word)
    }

    /// A word, or text in quotes.
    fn value(&mut self) -> Option<String> {
        let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.take(quote)) else {
            return self.word().map(str::to_owned);
        };
        let (mut value, mut chars) = (String::new(), self.0.chars());
        loop {
            value.push(match chars.next()? {
                c if c == quote => break,
                '\\' => match chars.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                },
                c => c,
            });
        }
        self.0 = chars.as_str();
        Some(value)
    }
}
