"""The chat of `strop run`, on a terminal of its own."""

import contextlib
import json
import os
import pty
import re
import select


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor

    def read_until(self, pattern):
        shown = b""
        while not re.search(pattern, shown, re.DOTALL):
            assert select.select([self.descriptor], [], [], 120)[0], shown
            shown += os.read(self.descriptor, 65536)
        return shown.decode(errors="replace")

    def type(self, keys, until=rb"\n> $"):
        os.write(self.descriptor, keys.encode())
        return self.read_until(until)

    def ask(self, message):
        return json.loads(re.search(r'\{"text".*', self.type(message + "\n", rb"finish: .*\n> $"))[0])


@contextlib.contextmanager
def chat(executable, *arguments):
    """A chat on its own controlling terminal, so that Ctrl-C is a key. Leaving it types Ctrl-D."""
    child, descriptor = pty.fork()
    if child == 0:
        try:
            os.execv(executable, [executable, "run", "-t", "1", "--temperature", "0", *map(str, arguments)])
        finally:
            os._exit(127)
    try:
        terminal = Terminal(descriptor)
        terminal.read_until(rb"> $")
        yield terminal
        os.write(descriptor, b"\x04")
        assert os.waitpid(child, 0)[1] == 0
    finally:
        os.close(descriptor)  # A chat that is still running gets SIGHUP.
