//! One broker process: its checks at the start, its threads and its stop.

mod data_dir;
mod ports;
mod preflight;
