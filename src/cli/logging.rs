//! Sends the log to standard error, as text or JSON, at the levels that `CORELOG_LOG` gives.

use anyhow::{Context, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "CORELOG_LOG";
/// Their warnings are about their own internals, which an operator cannot act on.
const QUIET: [&str; 1] = ["openraft"];

pub(super) fn start(as_json: bool) -> Result<()> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    let filter = text.to_str().and_then(filter).with_context(|| {
        format!(
            "{VARIABLE}={text:?}: expected off, error, warn, info, debug or trace, optionally followed by \
             ,MODULE=LEVEL"
        )
    })?;
    // Reporting a failed write would panic once standard error is closed.
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match as_json {
        true => lines.json().flatten_event(true).with_span_list(false).boxed(),
        false => lines.boxed(),
    };
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}

/// `Targets` has a parser, but it takes a misspelt level for a module's name and then logs nothing.
fn filter(text: &str) -> Option<Targets> {
    let mut general = LevelFilter::INFO;
    let mut modules = Vec::new();
    for directive in text.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        match directive.split_once('=') {
            Some((module, level)) => modules.push((module, level.parse::<LevelFilter>().ok()?)),
            None => general = directive.parse().ok()?,
        }
    }
    let quiet = QUIET.map(|module| (module, general.min(LevelFilter::ERROR)));
    Some(Targets::new().with_default(general).with_targets(quiet).with_targets(modules))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn libraries_stay_quiet_unless_they_are_named() {
        let logs = |text, module, level| filter(text).unwrap().would_enable(module, &level);
        assert!(logs("", "corelog::node", Level::INFO) && !logs("", "corelog::node", Level::DEBUG));
        assert!(
            logs("debug", "corelog::node", Level::DEBUG) && !logs("debug", "openraft::core", Level::WARN)
        );
        assert!(logs("warn, openraft=debug", "openraft::core", Level::DEBUG));
        assert!(!logs("off", "openraft::core", Level::ERROR));
    }

    #[test]
    fn a_misspelt_level_is_refused() {
        assert!(filter("verbose").is_none() && filter("info,openraft=loud").is_none());
    }
}
