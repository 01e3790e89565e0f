//! A shard's storage: its journal, segments, indexes and caches. `docs/storage.md` has the formats.
//!
//! An `append` goes to the partition's `tail` in memory, and becomes durable through the `journal` or, if it
//! is large, through its segment. The `writer` moves tails into segments when their turn in the `lanes` comes,
//! and a `checkpoint` then frees the journal. After a crash, `recover` brings every partition to rest in its own
//! directory. The `reader` takes from the tail what it can, and finds the rest through the `marks`.
//!
//! A partition's durable offset covers a contiguous prefix that survives a crash. Its committed offset
//! is as much of that as the replicas in sync have too, and consumers see nothing beyond it. After a failed
//! sync the store stops for good: see `Store::failed`.
//!
//! Open `transactions` hold the stable offset back, and `aborts` finds those that a consumer has to drop.
//!
//! `retention` and the `cleaner` take data away again, by the rules in `chores`. See `docs/retention.md`.
//!
//! A read that fails, a consumer's or the `scrub`'s, puts its segment in the `ward`, where it waits for `repair`.

mod aborts;
mod append;
mod by_time;
mod cache;
mod checkpoint;
mod chores;
mod cleaner;
mod cut;
mod draft;
mod error;
mod explain;
mod files;
mod frame;
#[cfg(feature = "fuzz")]
#[path = "../../tests/fuzz/storage.rs"]
pub(crate) mod fuzz;
mod index;
mod janitor;
mod journal;
mod journal_reader;
mod key_table;
mod lanes;
mod last_blocks;
mod load;
mod loans;
mod lull;
mod marks;
mod offline;
mod options;
mod outcomes;
mod partition;
mod policy;
mod prefetch;
mod producers;
mod read_ahead;
mod reader;
mod recovery;
mod release;
mod repair;
mod retention;
mod round;
mod scan;
mod scrub;
mod segments;
mod soundness;
mod space;
mod stable;
mod state;
mod store;
mod sweep;
mod tail;
#[cfg(any(test, feature = "fuzz"))]
mod testing;
#[cfg(test)]
mod tests;
mod transactions;
mod usage;
mod waiting;
mod walk;
mod ward;
mod writer;

pub(crate) use append::{Append, Appended};
pub(crate) use cache::Batch;
pub(crate) use cut::Cut;
pub(crate) use error::{Error, Refusal};
pub(crate) use files::partitions_dir;
pub(crate) use loans::Lenders;
pub(crate) use offline::find_stored;
pub(crate) use options::Options;
pub(crate) use partition::{Partition, Replicated};
pub(crate) use policy::{Compaction, Policy};
pub(crate) use producers::ProducerState;
pub(crate) use recovery::{Survey, recover, survey};
pub(crate) use repair::order_name;
pub(crate) use stable::Aborted;
pub(crate) use store::Store;
pub(crate) use waiting::Watcher;
pub(crate) use walk::{Found, Gap, UNKNOWN_END};
