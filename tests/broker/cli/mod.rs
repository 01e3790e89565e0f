//! The client commands of the `corelog` binary.
//!
//! A scenario that any broker should pass is a function of a [`Cli`], which `on_both_brokers!` runs against
//! corelog and against Apache Kafka. Scenarios share that Kafka, so each has names of its own.

/// Makes each scenario a test against corelog, and lists them for the test against Kafka.
macro_rules! on_both_brokers {
    ($($scenario:ident),+ $(,)?) => {
        pub(super) const SCENARIOS: &[(&str, fn(&Cli))] = &[$((stringify!($scenario), $scenario)),+];

        mod on_corelog {$(
            #[test]
            fn $scenario() {
                let (_broker, cli) = crate::cli::start(&[]);
                super::$scenario(&cli);
            }
        )+}
    };
}

mod cluster;
mod dev;
mod groups;
mod moves;
mod records;
mod runner;
mod settings;
mod topics;
mod transactions;

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};

pub(crate) use runner::Cli;
use runner::assert_failed;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::common::broker::{Broker, claim_ports};
use crate::common::cluster::Cluster;
use crate::common::programs::{self, Finished};
use crate::common::{temp_dir, wait_for, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_corelog");
const NO_REBALANCE_DELAY: &str = "group.initial.rebalance.delay.ms=0";

fn start(settings: &[&str]) -> (Broker, Cli) {
    let broker = Broker::start(&[&[NO_REBALANCE_DELAY], settings].concat());
    let cli = Cli::at(broker.address());
    (broker, cli)
}

impl Cli {
    /// Starts from the brokers that are awake now, in order of id.
    fn of(cluster: &Cluster) -> Cli {
        Cli::at(cluster.bootstrap())
    }

    /// All that is in a topic, with further options.
    #[track_caller]
    fn read(&self, arguments: &str) -> String {
        self.text(&format!("consume {arguments} --from-beginning --exit-at-end"))
    }

    /// `produce`, which runs until it is closed.
    fn open_producer(&self, arguments: &str) -> Background {
        Background::with_input(self.command(&format!("produce {arguments}")))
    }

    fn kafka_tool(&self, tool: &str, arguments: &str) -> Command {
        let mut command = programs::kafka(tool);
        command.args(["--bootstrap-server", &self.address]).args(arguments.split(' '));
        command
    }
}

fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn sorted_numbers(text: &str) -> Vec<usize> {
    let mut numbers: Vec<usize> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// A program that runs beside the test.
struct Background {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    fn start(command: Command) -> Background {
        Background::start_with(command, |_| {})
    }

    /// `adjust` can put pipes in place of the files.
    fn start_with(mut command: Command, adjust: impl FnOnce(&mut Command)) -> Background {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        adjust(&mut command);
        Background { child: command.spawn().unwrap(), stdout, stderr }
    }

    fn with_input(command: Command) -> Background {
        Background::start_with(command, |command| _ = command.stdin(Stdio::piped()))
    }

    fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    fn close(mut self) -> Finished {
        self.child.stdin = None;
        self.finish()
    }

    fn noted(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    fn printed(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    fn signal(self, signal: Signal) -> Finished {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.finish()
    }

    fn finish(mut self) -> Finished {
        let status = wait_for("a program to end", || self.child.try_wait().unwrap());
        Finished { status, stdout: self.printed(), stderr: self.noted() }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn assert_quiet(finished: &Finished) {
    assert!(finished.status.success() && finished.stderr.is_empty(), "{finished:?}");
}

#[test]
fn the_commands_work_against_apache_kafka() {
    let (dir, claim) = (temp_dir(), claim_ports());
    let [address, controller] =
        [1, 2].map(|n| format!("127.0.0.1:{}", claim.local_addr().unwrap().port() + n));
    let mut serve = programs::kafka("serve");
    serve.arg(dir.path()).env("KAFKA_HEAP_OPTS", "-Xmx512M -XX:TieredStopAtLevel=1");
    serve.arg(format!("listeners=PLAINTEXT://{address},CONTROLLER://{controller}"));
    serve.arg(format!("controller.quorum.voters=1@{controller}"));
    serve.args([NO_REBALANCE_DELAY, "offsets.topic.num.partitions=2", "log.cleaner.enable=false"]);
    serve.args([transactions::UNVERIFIED, "transaction.state.log.num.partitions=2"]);
    let mut kafka = Background::start(serve);
    let cli = Cli::at(address);
    wait_until("Kafka to serve", || {
        assert_eq!(kafka.child.try_wait().unwrap(), None, "{:?}", std::fs::read_to_string(&kafka.stderr));
        cli.run("config get --broker 1", "").status.success()
    });
    std::thread::scope(|scope| {
        scope.spawn(|| transactions::only_the_transaction_that_hangs_is_found_and_aborted(&cli));
        let lists = [
            topics::SCENARIOS,
            records::SCENARIOS,
            groups::SCENARIOS,
            settings::SCENARIOS,
            transactions::SCENARIOS,
        ];
        for (name, scenario) in lists.concat() {
            let cli = &cli;
            std::thread::Builder::new().name(name.into()).spawn_scoped(scope, move || scenario(cli)).unwrap();
        }
    });
    cli.text("topic create unexplained");
    cli.fails("topic explain unexplained", 1, "works only with corelog");
    for command in
        ["topic set-replication unexplained 1", "broker drain 1", "cluster rebalance", "cluster status"]
    {
        cli.fails(command, 1, "works only with corelog");
    }
    cli.fails("cluster remove-voter 2", 3, "there is no voter 2: the quorum has 1");
}

#[test]
fn a_broker_that_is_down_or_stuck_gives_status_4() {
    let (mut broker, cli) = start(&[]);
    broker.signal(Signal::STOP);
    wait_until("the broker to be stuck", || !cli.run("topic list --timeout 200ms", "").status.success());
    cli.fails("topic list --timeout 200ms", 4, "does not answer");
    broker.signal(Signal::CONT);

    let second_is_up = Cli::at(format!("127.0.0.1:{},{}", broker.port(5), broker.address()));
    assert_eq!(second_is_up.json("topic list"), Value::Array(Vec::new()));
    broker.stop();
    cli.fails("topic list", 4, &format!("cannot reach a broker at {}: Connection refused", broker.address()));
}

#[test]
fn wrong_arguments_give_status_2() {
    let (_broker, cli) = start(&[]);
    cli.fails("topic create", 2, "TOPIC");
    cli.fails("topic create a --config retention.ms", 2, "KEY=VALUE");
    cli.fails("topic alter a", 2, "--partitions");
    cli.fails("topic list --timeout 5", 2, "a number and a unit");
    for command in ["topic list --timeout", "consume a --from-datetime"] {
        cli.fails(&format!("{command} 18446744073709551615s1000ms"), 2, "such as");
    }
    cli.fails("consume a --group g --offset 1", 2, "cannot be used with");
    cli.fails("produce a --input-format whole --key-separator ,", 2, "only for --input-format lines");
    cli.fails("group reset g --topic a", 2, "--to-earliest");
    cli.fails("config get retention.ms", 2, "--topic");
    cli.fails("txn abort", 2, "<ID>");
    cli.fails("txn abort a --topic b", 2, "cannot be used with");
    cli.fails("txn hanging --partition 0", 2, "--topic");
}

#[test]
fn a_full_output_file_is_an_error() {
    let (_broker, cli) = start(&[]);
    cli.feed("produce full", "a\n");
    for arguments in ["topic list", "consume full --from-beginning"] {
        let to_full = |command: &mut Command| {
            _ = command.stdout(File::options().write(true).open("/dev/full").unwrap())
        };
        assert_failed(&Background::start_with(cli.command(arguments), to_full).finish(), 1, "No space left");
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _corelog corelog "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    let complete = |line: &str| {
        programs::output(programs::command("bash").args(["-c", script, BINARY]).args(line.split(' ')))
    };
    assert_eq!(complete("corelog topic ex"), "explain\n");
    assert_eq!(complete("corelog group reset --exe"), "--execute\n");
}
