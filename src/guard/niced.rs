//! Starts the threads whose work must give way to the shards'.

use std::{io, thread};

/// Such a thread shares a core with a shard, which gets about nine tenths of it while both are busy.
const NICENESS: i32 = 10;

pub(crate) fn spawn_niced(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let main = move || {
        // On Linux this affects one thread, and those that it starts. Without it they work all the same.
        let _ = rustix::process::nice(NICENESS);
        work();
    };
    thread::Builder::new().name(name.to_owned()).spawn(main).map(drop)
}
