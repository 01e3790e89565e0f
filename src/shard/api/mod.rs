//! The request handlers, a file for each.

mod admin;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_topic_partitions;
mod init_producer_id;
mod metadata;
