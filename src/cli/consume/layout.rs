//! How `consume` writes a record: as its fields with a separator between them, or as JSON.

use clap::Args;

use crate::cli::options::separator;
use crate::cli::output::escape_bytes;
use crate::cli::{record_json, time};
use crate::client::TopicPartition;
use crate::record::Record;

/// The fields come in this order, and the value last.
#[derive(Args)]
#[command(next_help_heading = "What to print before each value (--json prints it all)")]
pub(super) struct Fields {
    /// The time, in UTC
    #[arg(long)]
    print_timestamp: bool,
    /// The topic
    #[arg(long)]
    print_topic: bool,
    /// The partition
    #[arg(long)]
    print_partition: bool,
    /// The offset
    #[arg(long)]
    print_offset: bool,
    /// The headers, as KEY=VALUE,KEY=VALUE
    #[arg(long)]
    print_headers: bool,
    /// The key
    #[arg(long)]
    print_key: bool,
    /// What follows the key, in place of a tab. Implies --print-key
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,
    /// What stands for a null key or value
    #[arg(long, value_name = "TEXT", default_value = "null")]
    null_marker: String,
}

pub(super) struct Layout<'a> {
    pub(super) fields: &'a Fields,
    pub(super) json: bool,
    /// A terminal gets escapes for control characters. Files and pipes get the bytes as they are.
    pub(super) for_terminal: bool,
}

impl Layout<'_> {
    pub(super) fn write(&self, out: &mut Vec<u8>, partition: &TopicPartition, record: &Record) {
        if self.json {
            return out.extend_from_slice(record_json::write(partition, record).as_bytes());
        }
        let fields = self.fields;
        let facts = [
            fields.print_timestamp.then(|| time::format(record.timestamp_ms)),
            fields.print_topic.then(|| partition.topic.clone()),
            fields.print_partition.then(|| partition.index.to_string()),
            fields.print_offset.then(|| record.offset.to_string()),
        ];
        for fact in facts.iter().flatten() {
            self.write_bytes(out, Some(fact.as_bytes()), "\t");
        }
        if fields.print_headers {
            let count = record.headers.iter().count();
            for (index, (key, value)) in record.headers.iter().enumerate() {
                self.write_bytes(out, Some(key), "=");
                self.write_bytes(out, value, if index + 1 < count { "," } else { "" });
            }
            out.extend_from_slice(if count == 0 { b"-\t" } else { b"\t" });
        }
        if let Some(separator) = fields.key_separator.as_deref().or(fields.print_key.then_some("\t")) {
            self.write_bytes(out, record.key, separator);
        }
        self.write_bytes(out, record.value, "\n");
    }

    fn write_bytes(&self, out: &mut Vec<u8>, bytes: Option<&[u8]>, then: &str) {
        match bytes {
            None => out.extend_from_slice(self.fields.null_marker.as_bytes()),
            Some(bytes) if self.for_terminal => escape_bytes(out, bytes),
            Some(bytes) => out.extend_from_slice(bytes),
        }
        out.extend_from_slice(then.as_bytes());
    }
}
