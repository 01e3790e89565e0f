//! The files in `tuning/` agree with the broker and with their guide.

use std::fs;

use super::{Machine, findings, json};
use crate::common::programs::{self, source};

const PROFILES: [&str; 2] = ["throughput", "latency"];

#[test]
fn a_profiles_broker_settings_all_exist_and_have_an_effect() {
    for profile in PROFILES {
        let (machine, mut command) = (Machine::new(), super::corelog("doctor --json --root"));
        command.arg(machine.path("/")).arg(source(&format!("tuning/{profile}/server.properties")));
        let report = json(&programs::run(&mut command, b""));
        let settings = findings(&report, "settings");
        assert!(matches!(settings[..], [only] if only["status"] == "ok"), "{settings:?}");
    }
}

#[test]
fn the_guide_has_a_row_for_every_knob() {
    let guide = fs::read_to_string(source("tuning/README.md")).unwrap();
    for profile in PROFILES {
        let plan = json(&Machine::new().run(&format!("tune --json --profile {profile}")));
        let paths = plan["settings"].as_array().unwrap().iter().map(|step| step["path"].as_str().unwrap());
        let properties = fs::read_to_string(source(&format!("tuning/{profile}/server.properties"))).unwrap();
        let keys = properties.lines().filter_map(|line| Some(line.split_once('=')?.0));
        for knob in paths
            .map(|path| path.rsplit('/').next().unwrap())
            .chain(keys.filter(|key| !key.starts_with("# ")))
        {
            let name = format!("{}`", knob.trim_start_matches('#'));
            assert!(guide.lines().any(|line| line.starts_with('|') && line.contains(&name)), "{knob}");
        }
    }
}
