"""The checker catches each kind of anomaly in a doctored history."""

import unittest

from history import History

WRITES = """\
acked plain 0 1 p 0
acked plain 0 2 p 1
acked idempotent 0 0 i 0
acked idempotent 0 1 i 1
transaction t 0 1 open
acked transactional 0 0 t 0
acked transactional 1 0 t 1
transaction t 0 1 committing
transaction t 0 1 committed
transaction t 2 2 open
acked transactional 0 2 t 2
transaction t 3 4 committing
transaction t 5 6 committing
"""
READS = """\
read plain 0 0 p 1 WHO
read plain 0 1 p 0 WHO
read plain 0 2 p 1 WHO
read idempotent 0 0 i 0 WHO
read idempotent 0 1 i 1 WHO
read idempotent 0 2 i 2 WHO
read idempotent 0 3 i 3 WHO
read transactional 0 0 t 0 WHO
read transactional 1 0 t 1 WHO
read transactional 0 4 t 3 WHO
read transactional 1 2 t 4 WHO
"""
SOUND = WRITES + READS.replace("WHO", "live") + READS.replace("WHO", "final")


def found(*edits, more=""):
    """Each edit replaces the lines that begin with its first text."""
    lines = (SOUND + more).splitlines()
    for start, replacement in edits:
        assert any(line.startswith(start) for line in lines), start
        kept = (line for line in lines if replacement or not line.startswith(start))
        lines = [line.replace(start, replacement) for line in kept]
    return {kind for kind, _ in History(lines).anomalies()}


class Doctored(unittest.TestCase):
    def test_retries_of_plain_writers_and_unknown_outcomes_are_sound(self):
        self.assertEqual(found(), set())

    def test_an_acknowledged_record_is_lost(self):
        self.assertEqual(found(("read plain 0 1", "")), {"lost"})
        self.assertEqual(found(("read idempotent", "")), {"lost"})

    def test_a_record_that_is_acknowledged_without_an_offset_must_be_somewhere(self):
        self.assertEqual(found(more="acked idempotent 0 None i 3"), set())
        self.assertEqual(found(more="acked idempotent 0 None i 4"), {"lost"})

    def test_a_record_that_was_only_read_is_lost(self):
        self.assertEqual(found(("read idempotent 0 3 i 3 final", "")), {"lost"})

    def test_a_record_is_stored_twice(self):
        self.assertEqual(found(("read idempotent 0 3 i 3", "read idempotent 0 3 i 2")), {"doubled"})

    def test_an_offset_is_read_twice(self):
        self.assertEqual(found(more="read plain 0 2 p 1 live"), {"doubled"})

    def test_records_are_stored_out_of_order(self):
        self.assertEqual(found(("read idempotent 0 2 i 2", "read idempotent 0 2 i 4")), {"reordered"})

    def test_a_reader_goes_back(self):
        self.assertEqual(found(more="read plain 0 0 p 1 live"), {"reordered"})

    def test_a_reader_skips(self):
        self.assertEqual(found(("read idempotent 0 1 i 1 live", "")), {"skipped"})

    def test_an_aborted_record_is_read(self):
        self.assertEqual(found(more="read transactional 0 2 t 2 other"), {"aborted", "skipped"})
        self.assertEqual(found(("transaction t 3 4 committing", "transaction t 3 4 open")), {"aborted"})

    def test_half_of_a_transaction_is_read(self):
        self.assertEqual(found(("read transactional 1 2", "")), {"torn"})

    def test_a_committed_transaction_is_gone(self):
        self.assertEqual(found(("transaction t 5 6 committing", "transaction t 5 6 committed")), {"torn"})


if __name__ == "__main__":
    unittest.main()
