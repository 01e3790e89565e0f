//! The Debian package has what a server needs, and the container's files fit the broker.

use std::fs;
use std::path::Path;

use crate::common::background::Program;
use crate::common::broker::Broker;
use crate::common::programs::{command, output, python, run, source};
use crate::common::{files_under, temp_dir, wait_until};

const CORELOG: &str = env!("CARGO_BIN_EXE_corelog");

/// The settings load, and none of them is unknown or without effect.
#[track_caller]
fn assert_sound(corelog: &Path, settings: &Path, overrides: &[&str]) {
    let machine = temp_dir();
    let mut doctor = command(corelog);
    doctor.arg("doctor").arg(settings).args(overrides).args(["--json", "--root"]).arg(machine.path());
    let finished = run(&mut doctor, b"");
    let report: serde_json::Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
    let findings = report["findings"].as_array().unwrap().iter().filter(|it| it["check"] == "settings");
    assert_eq!(findings.map(|it| &it["status"]).collect::<Vec<_>>(), ["ok"], "{report}");
}

#[test]
fn the_debian_package_has_the_programs_their_pages_and_a_unit_that_names_its_files() {
    let dir = temp_dir();
    let mut build = command(source("tuning/debian/build"));
    build.arg("--binaries").arg(Path::new(CORELOG).parent().unwrap()).arg("--out").arg(dir.path());
    let package = output(build.env("DPKG_DEB_COMPRESSOR_TYPE", "none"));
    let root = dir.path().join("root");
    output(command("dpkg-deb").args(["--raw-extract", package.trim()]).arg(&root));
    let read = |path: &str| fs::read_to_string(root.join(path)).expect(path);

    let control = read("DEBIAN/control");
    assert!(control.contains(concat!("\nVersion: ", env!("CARGO_PKG_VERSION"), "\n")), "{control}");
    assert!(control.contains("libc6 (>= "), "{control}");
    assert!(read("DEBIAN/conffiles").contains("/etc/corelog/server.properties\n"));
    assert!(read("etc/security/limits.d/corelog.conf").contains("memlock"));
    assert_eq!(
        files_under(&root.join("usr/share/doc/corelog/docs")).len(),
        files_under(&source("docs")).len()
    );

    for (program, page, option) in
        [("corelog", "topic-create", "partitions"), ("corelog-bench", "run", "warmup")]
    {
        let page = root.join(format!("usr/share/man/man1/{program}-{page}.1.gz"));
        assert!(output(command("zcat").arg(page)).contains(&format!(r"\-\-{option}")));
        assert!(read(&format!("usr/share/bash-completion/completions/{program}")).contains(option));
        assert!(read(&format!("usr/share/zsh/vendor-completions/_{program}")).contains(option));
        assert!(read(&format!("usr/share/fish/vendor_completions.d/{program}.fish")).contains(option));
    }

    let unit = read("lib/systemd/system/corelog.service");
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/")).unwrap();
    let (program, settings) = start.split_once(" serve /").unwrap();
    assert_sound(&root.join(program), &root.join(settings), &[]);
}

#[test]
fn each_broker_of_the_compose_file_has_sound_settings() {
    let compose = fs::read_to_string(source("tuning/docker/compose.yaml")).unwrap();
    let overrides: Vec<_> =
        compose.split_whitespace().filter(|word| word.starts_with("--override=")).collect();
    assert_eq!(overrides.len(), 6);
    for own in overrides.chunks(2) {
        assert_sound(Path::new(CORELOG), &source("tuning/docker/cluster.properties"), own);
    }
}

#[test]
fn a_broker_with_the_images_settings_works_under_the_seccomp_profile() {
    let confined = |program: &str| {
        let mut command = python();
        command
            .arg(source("tests/packages/confine.py"))
            .arg(source("tuning/docker/seccomp.json"))
            .arg(program);
        command
    };
    let refused = run(confined("/usr/bin/env").args(["unshare", "--user", "true"]), b"");
    assert!(refused.stderr.contains("not implemented"), "the profile confines nothing: {refused:?}");

    let place = Broker::prepare(None);
    let address = place.address();
    let mut serve = confined(CORELOG);
    serve.arg("serve").arg(source("tuning/docker/server.properties")).args([
        format!("--override=listeners=PLAINTEXT://{address}"),
        format!("--override=advertised.listeners=PLAINTEXT://{address}"),
        format!("--override=http.listener={}", place.http_address()),
        format!("--override=log.dirs={}", place.data_dir().display()),
        "--override=memory=64M".into(),
    ]);
    let client = |line: &str, input: &[u8]| {
        let finished = run(confined(CORELOG).args(line.split(' ')).args(["-b", &address]), input);
        assert!(finished.status.success(), "{finished:?}");
        finished.stdout
    };
    // The second start reads what the first one's stop has written.
    for expected in ["a\n", "a\na\n"] {
        let mut broker = Program::start(&mut serve);
        wait_until("the broker to be ready", || {
            broker.assert_running();
            broker.printed().contains("corelog ready on")
        });
        client("produce t", b"a\n");
        assert_eq!(client("consume t --from-beginning --exit-at-end", b""), expected);
        client("cluster status --check", b"");
        assert!(crate::http::Http::of(&place).get("/api/v1/topics").ok().to_string().contains(r#""t""#));
        broker.terminate();
        assert!(broker.ended().unwrap().success());
    }
}
