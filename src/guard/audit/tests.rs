use std::sync::mpsc::Receiver;

use super::*;
use crate::auth::Principal;

/// Without a thread, so that no window ends.
fn unattended() -> (Audit, Arc<Counts>, Receiver<Message>) {
    let ((sender, messages), counts) = (mpsc::channel(), Arc::new(Counts::new()));
    (Audit(Some((sender, counts.clone()))), counts, messages)
}

fn caller(principal: &Principal) -> Caller<'_> {
    Caller { principal, address: [127, 0, 0, 1].into() }
}

#[test]
fn repeats_and_floods_of_refusals_are_counted_and_leave_room_for_other_callers() {
    let (audit, counts, messages) = unattended();
    let refuse = |user: &str, topic: &str| {
        audit.refusal(&caller(&Principal::user(user)), "L", Operation::Read, ResourceType::Topic, topic)
    };
    (0..10).for_each(|_| refuse("eve", "t"));
    assert_eq!(messages.try_iter().count(), 1);
    (0..1000).for_each(|number| refuse("eve", &number.to_string()));
    assert_eq!(messages.try_iter().count(), REFUSALS_PER_LANE - 1);
    assert_eq!(counts.omitted_refusals.load(Relaxed), 1010 - REFUSALS_PER_LANE as u64);
    (0..40).for_each(|number| refuse(&number.to_string(), "t"));
    assert!(messages.try_iter().count() > 20);
}

#[test]
fn a_stalled_writer_bounds_the_queue() {
    let (audit, counts, messages) = unattended();
    let long = "x".repeat(2 * MAX_LINE_BYTES);
    (0..2500).for_each(|_| audit.change(&caller(&Principal::ANONYMOUS), "L", format_args!("{long}")));
    let queued = messages.try_iter().count();
    assert_eq!(queued, MAX_QUEUED_BYTES / (MAX_LINE_BYTES + 3));
    assert_eq!(counts.omitted_changes.load(Relaxed), 2500 - queued as u64);
}

#[test]
fn a_users_text_stays_on_its_line_and_a_rotated_file_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let [path, old] = ["audit.log", "old.log"].map(|name| directory.path().join(name));
    let (audit, eve) = (Audit::start(Some(&path)).unwrap(), Principal::user("e\"\nve"));
    audit.change(&caller(&eve), "L", format_args!("did\r\nthis"));
    std::fs::rename(&path, &old).unwrap();
    audit.reopen();
    audit.change(&caller(&eve), "L", format_args!("did that"));
    audit.flush();
    let said = |path: &Path| std::fs::read_to_string(path).unwrap().split_once(' ').unwrap().1.to_owned();
    assert_eq!(said(&old), "\"User:e\\\"\\nve\" from 127.0.0.1 on L did\\r\\nthis\n");
    assert!(said(&path).ends_with(" did that\n"));
    let error = Audit::start(Some(directory.path())).err().unwrap();
    assert!(error.starts_with("audit.log.file: cannot open"), "{error}");
}
