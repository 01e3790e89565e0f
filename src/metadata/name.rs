//! Kafka's rules for topic names, and the topics that are the broker's own.

pub(crate) const MAX_NAME_BYTES: usize = 249;

/// The topic that stores groups and their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The topic that stores transactional ids and their transactions.
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// What Kafka's tools call the quorum's log. No topic has this name.
pub(crate) const METADATA_TOPIC: &str = "__cluster_metadata";

const INTERNAL: [&str; 4] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state", METADATA_TOPIC];

/// Says what is wrong with `name`, if no topic may have it.
pub(crate) fn check(name: &str) -> Result<(), String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.is_empty() {
        Err("A topic name cannot be empty.".to_owned())
    } else if name == "." || name == ".." {
        Err(format!("A topic cannot be named {name:?}."))
    } else if let Some(illegal) = name.chars().find(|&c| !is_legal(c)) {
        Err(format!("A topic name cannot contain {illegal:?}: use ASCII letters, digits, '.', '_' and '-'."))
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("A topic name has at most {MAX_NAME_BYTES} characters, and this one has {}.", name.len()))
    } else {
        Ok(())
    }
}

/// Whether Kafka keeps its own state in a topic of this name.
pub(crate) fn is_internal(name: &str) -> bool {
    INTERNAL.contains(&name)
}

/// The partition that holds a group or a transactional id: by Java's string hash, as in Kafka.
pub(crate) fn partition_for(key: &str, partitions: usize) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions as i32
}

/// Two names collide when this is equal for both, because Kafka's metric names write '.' as '_'.
pub(super) fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legal_names_are_kafkas() {
        for name in ["a", "...", "A-z_0.9", "-", &"x".repeat(249)] {
            assert_eq!(check(name), Ok(()), "{name}");
        }
        for name in ["", ".", "..", "a b", "a/b", "é", "a\0", &"x".repeat(250)] {
            assert!(check(name).is_err(), "{name}");
        }
    }
}
