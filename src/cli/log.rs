//! `corelog log`.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;

use super::output::{self, counted, escape, json_line, or_dash};
use super::record_json;
use crate::client::TopicPartition;
use crate::io::Uring;
use crate::log::{self, Found, Gap, UNKNOWN_END};
use crate::record::{Header, Marker, Records};
use crate::types::{Offset, PartitionId};
use crate::{config, node};

const IO_BYTES: usize = 4 << 20;
const ALL: Range<Offset> = Offset(0)..UNKNOWN_END;

#[derive(Debug, thiserror::Error)]
#[error("found damage in {}", counted(*.0, "place"))]
pub(super) struct Damaged(usize);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Check every batch and index, and name the offsets that are damaged
    #[command(after_help = examples!["log verify /var/lib/corelog", "log verify /var/lib/corelog --json"])]
    Verify {
        /// A data directory, or the directory of one partition in it
        path: PathBuf,
        /// Print a line of JSON for each finding, and one for the totals
        #[arg(long)]
        json: bool,
    },
    /// Print a line for each batch, or for each record
    #[command(after_help = examples![
        "log dump /var/lib/corelog/partitions/q7Jv0X2cRkW1mT5yBn8uHg-0",
        "log dump /var/lib/corelog/partitions/q7Jv0X2cRkW1mT5yBn8uHg-0 --offsets 100-199 --records",
    ])]
    Dump {
        /// A data directory, or the directory of one partition in it
        path: PathBuf,
        /// Only these offsets, both included
        #[arg(long, value_name = "FIRST-LAST", value_parser = offsets)]
        offsets: Option<Range<Offset>>,
        /// Print the records, as `consume --json` does. Those of aborted transactions are among them
        #[arg(long)]
        records: bool,
    },
    /// Let the broker give up offsets that are damaged and that no replica has. It may be running
    #[command(after_help = examples![
        "log discard /var/lib/corelog/partitions/q7Jv0X2cRkW1mT5yBn8uHg-0 --offsets 120-135",
    ])]
    Discard {
        /// The partition's directory
        path: PathBuf,
        /// The offsets that may go, both included. Sound ones among them stay
        #[arg(long, value_name = "FIRST-LAST", value_parser = offsets)]
        offsets: Range<Offset>,
    },
}

fn offsets(text: &str) -> Result<Range<Offset>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first @ 0..), Ok(last)) if (first..i64::MAX).contains(&last) => {
            Ok(Offset(first)..Offset(last + 1))
        }
        _ => Err("write the first and the last offset, such as 120-135"),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Show {
    Findings,
    FindingsAsJson,
    Batches,
    Records,
}

pub(super) fn run(command: Command) -> Result<()> {
    let (path, offsets, show) = match command {
        Command::Discard { path, offsets } => return discard(&path, &offsets),
        Command::Verify { path, json } => {
            (path, ALL, if json { Show::FindingsAsJson } else { Show::Findings })
        }
        Command::Dump { path, offsets, records } => {
            (path, offsets.unwrap_or(ALL), if records { Show::Records } else { Show::Batches })
        }
    };
    let (root, only) = locate(&path)?;
    ensure!(
        !node::is_locked(&root),
        "a broker is running on {root:?}, and changes its files: stop it, or leave the check to its scrub"
    );
    let mut reading = Reading { offsets, show, out: BufWriter::new(io::stdout()), batches: 0, findings: 0 };
    let cpu = config::usable_cpus().last().copied().unwrap_or(0);
    let read = async move |env: Uring| (reading.read(&env, &root, only).await, reading.findings);
    match crate::io::run(cpu, IO_BYTES, read).context("cannot set up io_uring")? {
        (Err(error), _) if error.downcast_ref().map(io::Error::kind) != Some(ErrorKind::BrokenPipe) => {
            Err(error)
        }
        (_, 0) => Ok(()),
        (_, findings) => Err(Damaged(findings).into()),
    }
}

/// The data directory, and the partition if the path names one.
fn locate(path: &Path) -> Result<(PathBuf, Option<PartitionId>)> {
    let path = path.canonicalize().with_context(|| format!("cannot find {path:?}"))?;
    if log::partitions_dir(&path).is_dir() {
        return Ok((path, None));
    }
    let id = path.file_name().and_then(|name| name.to_str()?.parse::<PartitionId>().ok());
    let root = path.ancestors().nth(2).filter(|root| path.parent() == Some(&log::partitions_dir(root)));
    let (Some(root), Some(id), true) = (root, id, path.is_dir()) else {
        bail!(
            "{path:?} is neither a data directory nor a partition's directory, as in DIR/partitions/TOPICID-0"
        );
    };
    Ok((root.to_owned(), Some(id)))
}

fn discard(path: &Path, offsets: &Range<Offset>) -> Result<()> {
    ensure!(locate(path)?.1.is_some(), "{path:?} is a data directory: name the directory of one partition");
    let order = path.join(log::order_name(offsets));
    let written = File::create(&order).and_then(|_| File::open(path)?.sync_all());
    written.with_context(|| format!("cannot create {order:?}"))?;
    output::print(format!(
        "The broker may now discard those of the offsets {} to {} that it finds damaged and that no replica has.\n\
         To take that back before it does, remove {order:?}.\n",
        offsets.start,
        offsets.end + -1
    ))
}

struct Reading {
    offsets: Range<Offset>,
    show: Show,
    out: BufWriter<io::Stdout>,
    batches: u64,
    findings: usize,
}

impl Reading {
    async fn read(&mut self, env: &Uring, root: &Path, only: Option<PartitionId>) -> Result<()> {
        let mut problems = Vec::new();
        let (mut partitions, has_journal) = log::find_stored(env, root, &mut problems).await?;
        partitions.retain(|stored| only.is_none_or(|id| id == stored.id));
        for problem in problems.drain(..) {
            self.report(None, None, &problem)?;
        }
        if has_journal {
            output::note(
                "The broker did not stop cleanly. What came after its last checkpoint is left out: its next start \
                 recovers that.",
            );
        }
        for stored in &partitions {
            let (from, mut shown) = (self.offsets.start, Ok(()));
            let mut visit = |file: &Path, position: u64, found: Found| {
                let offsets = match &found {
                    Found::Batch(batch) => header(batch).base_offset()..header(batch).next_offset(),
                    Found::Gap(gap) => gap.offsets.clone(),
                };
                if offsets.start >= self.offsets.end {
                    return ControlFlow::Break(());
                }
                shown = match found {
                    _ if offsets.end <= from => Ok(()),
                    Found::Batch(batch) => self.show_batch(stored.id, file, position, &batch),
                    Found::Gap(gap) => self.report(Some(stored.id), Some(&gap), &gap.cause),
                };
                if shown.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let outcome = stored.read(env, from, &mut problems, &mut visit).await;
            shown?;
            for problem in problems.drain(..).chain(outcome.err().map(|error| error.to_string())) {
                self.report(Some(stored.id), None, &problem)?;
            }
        }
        let (partitions, batches, findings) = (partitions.len(), self.batches, self.findings);
        match self.show {
            Show::Findings => {
                let (partitions, findings) = (counted(partitions, "partition"), counted(findings, "finding"));
                writeln!(self.out, "{partitions}, {findings}. Sound batches: {batches}.")?;
            }
            Show::FindingsAsJson => {
                let totals =
                    json!({"partitions": partitions, "sound_batches": batches, "findings": findings});
                self.out.write_all(json_line(&totals).as_bytes())?;
            }
            Show::Batches | Show::Records => {}
        }
        Ok(self.out.flush()?)
    }

    fn report(&mut self, id: Option<PartitionId>, gap: Option<&Gap>, cause: &str) -> Result<()> {
        self.findings += 1;
        let first = gap.map(|gap| gap.offsets.start.0);
        let last = gap.filter(|gap| gap.offsets.end != UNKNOWN_END).map(|gap| gap.offsets.end.0 - 1);
        let text = match (first, last) {
            (Some(first), Some(last)) => format!("offsets {first}-{last} are damaged: {cause}"),
            (Some(first), None) => format!("the offsets from {first} on are damaged: {cause}"),
            (None, _) => cause.to_owned(),
        };
        match self.show {
            Show::Findings => writeln!(self.out, "{}", escape(&text))?,
            Show::FindingsAsJson => {
                let partition = id.map(|id| id.to_string());
                let finding = json!({
                    "partition": partition, "first_offset": first, "last_offset": last,
                    "first_byte": gap.map(|gap| gap.bytes.start), "end_byte": gap.map(|gap| gap.bytes.end), "cause": cause,
                });
                self.out.write_all(json_line(&finding).as_bytes())?;
            }
            Show::Batches | Show::Records => {
                self.out.flush()?;
                output::note(text);
            }
        }
        Ok(())
    }

    fn show_batch(&mut self, id: PartitionId, file: &Path, position: u64, batch: &[u8]) -> Result<()> {
        self.batches += 1;
        let head = header(batch);
        if self.show == Show::Batches {
            let kind = match Marker::parse(batch) {
                Some(marker) if marker.commit => "commit",
                Some(_) => "abort",
                None if head.is_empty() => "empty",
                None if head.is_transactional() => "transactional",
                None => "records",
            };
            writeln!(
                self.out,
                "file={id}/{} position={position} bytes={} offsets={}-{} kind={kind} epoch={} codec={} producer={} \
                 sequence={} max_timestamp_ms={}",
                file.file_name().unwrap_or_default().display(),
                batch.len(),
                head.base_offset(),
                head.next_offset() + -1,
                head.leader_epoch(),
                or_dash(head.codec().ok().flatten()),
                or_dash(head.producer_id()),
                or_dash(Some(head.base_sequence()).filter(|&sequence| sequence >= 0)),
                head.max_timestamp(),
            )?;
        } else if self.show == Show::Records && !head.is_control() {
            let partition = TopicPartition { topic: id.topic.to_string(), index: id.index };
            let unreadable = || format!("cannot decode the batch at byte {position} of {file:?}");
            let mut records = Records::open(batch).with_context(unreadable)?;
            while let Some(record) = records.next().with_context(unreadable)? {
                if self.offsets.contains(&record.offset) {
                    self.out.write_all(record_json::write(&partition, &record).as_bytes())?;
                }
            }
        }
        Ok(())
    }
}

fn header(batch: &[u8]) -> &Header {
    Header::parse(batch).expect("a sound batch has a header")
}
