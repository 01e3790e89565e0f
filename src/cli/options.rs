//! The arguments that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;

use super::output;
use crate::client::Client;
use crate::config::BrokerConfig;
use crate::secure::Credentials;
use crate::types;

const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Args)]
#[command(next_help_heading = "Common options", next_display_order = 100)]
pub(super) struct Common {
    /// A broker to ask first. Separate several with commas
    #[arg(short, long, global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    #[arg(value_delimiter = ',', value_parser = address)]
    bootstrap_server: Vec<String>,
    /// A Kafka client's properties file, for its security.protocol, ssl.* and sasl.* settings
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// How long to keep trying each request
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

impl Common {
    pub(super) fn client(&self) -> Result<Client> {
        let credentials = self.command_config.as_deref().map(Credentials::from_file).transpose();
        let credentials = credentials.map_err(anyhow::Error::msg)?.unwrap_or_default();
        if !credentials.unused.is_empty() {
            let keys = credentials.unused.join(", ");
            output::note(format_args!("warning: these settings of --command-config have no effect: {keys}"));
        }
        Ok(Client::new(self.bootstrap_server.clone(), credentials, self.timeout))
    }

    /// Prints a command's result, for programs or for people.
    pub(super) fn report(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        output::print(if self.json { output::json_line(json) } else { text() })
    }
}

#[derive(Args)]
pub(super) struct Settings {
    /// Settings in Java properties syntax, such as Kafka's own server.properties
    #[arg(value_name = "FILE.properties")]
    file: Option<PathBuf>,
    /// A setting that beats the file's. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Settings {
    /// Also returns the warnings.
    pub(super) fn load(&self) -> Result<(BrokerConfig, Vec<String>)> {
        let missing = self.file.as_deref().filter(|file| !file.exists());
        if let Some(setting) = missing.and_then(|file| file.to_str()).filter(|text| text.contains('=')) {
            bail!("there is no file {setting:?}: if it is a setting, put --override before it");
        }
        Ok(BrokerConfig::load(self.file.as_deref(), &self.overrides)?)
    }
}

/// Declares arguments that name things either by position or, as in Kafka's tools, after a flag.
macro_rules! named {
    ($name:ident, $flag:literal, $value:literal, $help:literal) => {
        #[derive(Args)]
        #[group(required = true, multiple = false)]
        pub(super) struct $name {
            #[arg(value_name = $value, help = $help)]
            name: Option<String>,
            #[arg(short = $flag.chars().next(), long = $flag, value_name = $value)]
            #[arg(help = "The same, as Kafka's tools take it")]
            flag: Option<String>,
        }

        impl $name {
            pub(super) fn get(&self) -> &str {
                self.name.as_ref().or(self.flag.as_ref()).expect("clap requires one")
            }
        }
    };
}

named!(TopicName, "topic", "TOPIC", "The topic's name");
named!(GroupName, "group", "GROUP", "The group's id");

fn address(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_start_matches("PLAINTEXT://");
    match text.rsplit_once(':') {
        _ if text.contains("://") => Err("write HOST:PORT, and set security.protocol in --command-config"),
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092"),
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = types::duration::parse(text).ok_or("write a number and a unit, such as 500ms or 2m")?;
    if duration.is_zero() || duration > LONGEST_DURATION {
        Err("it must be above 0 and under a year")
    } else {
        Ok(duration)
    }
}

pub(super) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// A tab is hard to type, so `\t` stands for one.
pub(super) fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.replace("\\t", "\t")) }
}
