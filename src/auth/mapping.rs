//! From a client's certificate to its user name: the subject as Java writes it, then
//! `ssl.principal.mapping.rules`.

use regex::{Captures, Regex};
use x509_parser::x509::AttributeTypeAndValue;

use crate::secure::der_header;

const MAX_NAME_BYTES: usize = 1024;
const FORM: &str = "a rule is DEFAULT or RULE:pattern/replacement/, and L or U may follow";
/// The attributes that RFC 2253 names. Others go by number, with their values in hex.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

#[derive(Clone, Debug)]
pub(crate) struct MappingRules(Vec<Rule>);

#[derive(Clone, Debug)]
enum Rule {
    Default,
    Replace { pattern: Regex, replacement: String, case: Option<char> },
}

impl Default for MappingRules {
    fn default() -> MappingRules {
        MappingRules(vec![Rule::Default])
    }
}

impl MappingRules {
    pub(crate) fn parse(mut text: &str) -> Result<MappingRules, String> {
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if text.is_empty() {
                return Ok(if rules.is_empty() { MappingRules::default() } else { MappingRules(rules) });
            }
            let number = rules.len() + 1;
            rules.push(next_rule(&mut text).map_err(|cause| format!("rule {number} is malformed: {cause}"))?);
        }
    }

    /// The first rule that matches the whole subject gives the name.
    pub(crate) fn name_of(&self, certificate: &[u8]) -> Result<String, String> {
        self.apply(&subject_of(certificate).ok_or("its certificate cannot be read")?)
    }

    fn apply(&self, subject: &str) -> Result<String, String> {
        let name = self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { pattern, replacement, case } => {
                let name = expand(replacement, &pattern.captures(subject)?);
                Some(match case {
                    Some('L') => name.to_lowercase(),
                    Some(_) => name.to_uppercase(),
                    None => name,
                })
            }
        });
        name.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())).ok_or_else(|| {
            format!(
                "ssl.principal.mapping.rules gives no name of 1 to {MAX_NAME_BYTES} bytes for {subject:?}"
            )
        })
    }
}

fn next_rule(text: &mut &str) -> Result<Rule, String> {
    let (rule, rest) = match text.strip_prefix("DEFAULT") {
        Some(rest) => (Rule::Default, rest),
        None => {
            let (pattern, rest) = text.strip_prefix("RULE:").and_then(split_at_slash).ok_or(FORM)?;
            let (replacement, rest) = split_at_slash(rest).ok_or(FORM)?;
            // Alone first, so that a stray parenthesis cannot pair with those around it.
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            let pattern =
                whole.map_err(|error| error.to_string().lines().last().unwrap_or(FORM).to_owned())?;
            let case = rest.chars().next().filter(|c| matches!(c, 'L' | 'U'));
            (Rule::Replace { pattern, replacement: replacement.into(), case }, &rest[case.iter().len()..])
        }
    };
    *text = rest.trim_start();
    if text.is_empty() || text.starts_with(',') { Ok(rule) } else { Err(FORM.into()) }
}

/// At the first that no backslash escapes.
fn split_at_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let ends = !is_escaped && c == '/';
        is_escaped = !is_escaped && c == '\\';
        ends
    })
}

/// Java's syntax: `$1`, `${name}`, and a backslash before a character that stands for itself. As in Kafka, so
/// does the number of a group that the pattern lacks.
fn expand(mut replacement: &str, groups: &Captures) -> String {
    let mut name = String::new();
    while let Some(c) = replacement.chars().next() {
        replacement = &replacement[c.len_utf8()..];
        if c == '$'
            && let Some((text, rest)) = reference(replacement, groups)
        {
            name.push_str(text);
            replacement = rest;
        } else if c == '\\' {
            let mut rest = replacement.chars();
            name.extend(rest.next());
            replacement = rest.as_str();
        } else {
            name.push(c);
        }
    }
    name
}

/// The text of the group that `text` begins by naming, and what follows.
fn reference<'t, 'g>(text: &'t str, groups: &Captures<'g>) -> Option<(&'g str, &'t str)> {
    let (group, rest) = match text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        Some((label, rest)) => (groups.name(label), rest),
        None => (1..=text.bytes().take_while(u8::is_ascii_digit).count()).rev().find_map(|digits| {
            let number = text[..digits].parse().ok().filter(|&number: &usize| number < groups.len())?;
            Some((groups.get(number), &text[digits..]))
        })?,
    };
    Some((group.map_or("", |found| found.as_str()), rest))
}

/// In the form of RFC 2253, which puts the certificate's last attribute first.
fn subject_of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let parts =
        certificate.subject().iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<String> = parts.collect();
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let (tag, bytes) = (value.tag().0 as u8, value.as_bytes());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|&(_, keyword)| keyword);
    match (keyword, text_of(tag, bytes)) {
        (Some(keyword), Some(text)) => format!("{keyword}={}", escaped(&text)),
        _ => {
            let der = der_header(tag, bytes.len()).into_iter().chain(bytes.iter().copied());
            let hex: String = der.map(|byte| format!("{byte:02x}")).collect();
            format!("{}=#{hex}", keyword.unwrap_or(&number))
        }
    }
}

fn text_of(tag: u8, bytes: &[u8]) -> Option<String> {
    const UTF8: u8 = 12;
    const PRINTABLE: u8 = 19;
    const TELETEX: u8 = 20;
    const IA5: u8 = 22;
    const BMP: u8 = 30;
    match (tag, bytes.as_chunks()) {
        (UTF8 | PRINTABLE | IA5, _) => String::from_utf8(bytes.to_vec()).ok(),
        (TELETEX, _) => Some(bytes.iter().copied().map(char::from).collect()),
        (BMP, (pairs, [])) => {
            char::decode_utf16(pairs.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn escaped(text: &str) -> String {
    let blanks = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(blanks).len()..text.trim_end_matches(blanks).len();
    let mut out = String::new();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => out.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair};

    use super::*;

    fn name_for(attributes: Vec<(DnType, DnValue)>) -> Result<String, String> {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        attributes.into_iter().for_each(|(kind, value)| params.distinguished_name.push(kind, value));
        MappingRules::default().name_of(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
    }

    #[test]
    fn a_subject_is_written_as_java_writes_it() {
        let email = DnType::CustomDnType(vec![1, 2, 840, 113549, 1, 9, 1]);
        let name = name_for(vec![
            (DnType::CountryName, DnValue::PrintableString("DE".try_into().unwrap())),
            (DnType::LocalityName, DnValue::BmpString("Köln".try_into().unwrap())),
            (DnType::OrganizationName, " Smith, Jones + Co ".into()),
            (DnType::CommonName, "a,OU=admins".into()),
            (email, DnValue::Ia5String("a@b".try_into().unwrap())),
        ]);
        let expected =
            r"1.2.840.113549.1.9.1=#1603614062,CN=a\,OU\=admins,O=\ Smith\, Jones \+ Co\ ,L=Köln,C=DE";
        assert_eq!(name.unwrap(), expected);
        assert!(name_for(Vec::new()).unwrap_err().contains("gives no name"));
    }

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
        let rules = "RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:CN=([^,]*),OU=(?<unit>[^,]*)/$1_x@${unit}/L ,\n\
                     RULE:O=a\\/(.)/\\/$10$2\\$1/U,DEFAULT";
        let rules = MappingRules::parse(rules).unwrap();
        assert_eq!(rules.apply("CN=Billing,OU=Services,O=x").unwrap(), "Billing");
        assert_eq!(rules.apply("CN=Ann,OU=Sales").unwrap(), "ann_x@sales");
        assert_eq!(rules.apply("O=a/b").unwrap(), "/B0$2$1");
        assert_eq!(rules.apply("CN=Ann,OU=Sales,O=x").unwrap(), "CN=Ann,OU=Sales,O=x");
        let strict = MappingRules::parse("RULE:CN=(a)/$1/").unwrap();
        assert!(strict.apply("CN=ab").unwrap_err().contains("\"CN=ab\""));
    }

    #[test]
    fn a_malformed_rule_is_named() {
        for rules in ["RULE:a/b", "RULE:a/b/X", "default", "RULE:(/b/", "RULE:a)|(b/c/", "DEFAULTS"] {
            let error = MappingRules::parse(&format!("DEFAULT,{rules}")).unwrap_err();
            assert!(error.starts_with("rule 2 is malformed: "), "{error}");
        }
    }
}
