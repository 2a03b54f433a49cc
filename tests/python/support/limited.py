"""Runs the executable under caps on memory and CPU time."""

import resource

MB = 1_000_000


def caps(megabytes, seconds=20, kind=resource.RLIMIT_AS):
    """Options for strop_cli. CPU time, unlike the clock, does not depend on what else the machine does."""

    def apply():
        resource.setrlimit(kind, (megabytes * MB, megabytes * MB))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    return {"preexec_fn": apply}


def refusal(done):
    """The one line with which a command failed."""
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert done.stderr.startswith("strop: ") and done.stderr.count("\n") == 1 and len(done.stderr) < 1000, done.stderr
    return done.stderr


def output(done):
    assert done.returncode == 0, done.stderr
    return done.stdout
