"""`strop` on a terminal of its own, whose screen is drawn by the emulator pyte."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import termios

import pyte

ROWS, COLUMNS = 50, 100
PROMPT = rb"\n(\x1b\[\?2004h)?> $"


class Terminal:
    def __init__(self, child, descriptor):
        self.child, self.descriptor = child, descriptor
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._emulator = pyte.ByteStream(self._screen)

    @property
    def screen(self):
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def read_until(self, pattern):
        """Without a pattern, until the program has ended."""
        shown = b""
        while pattern is None or not re.search(pattern, shown, re.DOTALL):
            assert select.select([self.descriptor], [], [], 120)[0], shown
            try:
                shown += os.read(self.descriptor, 65536)
            except OSError:
                assert pattern is None, shown
                break
        self._emulator.feed(shown)
        return shown.decode(errors="replace")

    def type(self, keys, until=PROMPT):
        unsent, shown = keys.encode(errors="surrogateescape"), ""
        while unsent:
            # A long input is echoed meanwhile, which would block the program if nobody read it.
            readable, writable, _ = select.select([self.descriptor], [self.descriptor], [], 120)
            if readable:
                shown += self.read_until(rb".")
            elif writable:
                unsent = unsent[os.write(self.descriptor, unsent[:1024]) :]
        return shown + self.read_until(until)

    def ask(self, keys):
        """Presses Enter after the keys. The chat must have --json."""
        return json.loads(re.search(r'\{"text".*', self.type(keys + "\r", rb'\{"text".*' + PROMPT))[0])

    def is_in_line_mode(self):
        return bool(termios.tcgetattr(self.descriptor)[3] & termios.ICANON)

    def exit_status(self):
        self.read_until(None)
        child, self.child = self.child, None
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextlib.contextmanager
def on_terminal(*command, env=None):
    """The terminal controls the program, so that Ctrl-C is a key."""
    child, descriptor = pty.fork()
    if child == 0:
        try:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
            own = {"TERM": "xterm", "EDITRC": os.devnull} | (env or {})
            os.execvpe(command[0], [str(word) for word in command], os.environ | own)
        finally:
            os._exit(127)
    try:
        yield Terminal(child, descriptor)
    finally:
        os.close(descriptor)  # A program that is still running gets SIGHUP.


@contextlib.contextmanager
def chat(executable, *arguments, env=None):
    """Leaving it types Ctrl-D, unless the chat has ended."""
    with on_terminal(executable, "run", "-t", 1, "--temperature", 0, *arguments, env=env) as terminal:
        terminal.read_until(PROMPT)
        yield terminal
        if terminal.child:
            os.write(terminal.descriptor, b"\x04")
            assert terminal.exit_status() == 0
