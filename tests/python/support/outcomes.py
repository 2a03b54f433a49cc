"""What the tests of several commands share."""

QUICK = ["--rounds", 1, "--sample-ms", 0, "--warmup-ms", 0]


def assert_refused(done, status, *parts):
    assert (done.returncode, done.stdout or "") == (status, "")
    assert done.stderr.startswith("strop: ") and done.stderr.count("\n") == 1, done.stderr
    for part in parts:
        assert str(part) in done.stderr
