//! What one release promises of the next: its interfaces stay, and the data that it stored opens whole.
//! See docs/testing.md.

mod data;
mod surface;
