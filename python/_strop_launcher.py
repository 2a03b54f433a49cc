"""The `strop` command of an installed package. It becomes the native executable.

That cannot lie in the environment's bin folder, because a wheel's libraries are found by a path relative to it. This
module is outside the package so that starting it does not import NumPy.
"""

import os
import sys


def main() -> None:
    # Strop starts `hf` and `python3`, and the environment need not be active. With --user, the two are in different
    # folders.
    folders = [os.path.dirname(sys.executable), os.path.dirname(os.path.realpath(sys.argv[0]))]
    os.environ["PATH"] = os.pathsep.join(folders + os.get_exec_path())
    os.execv(os.path.join(os.path.dirname(__file__), "strop", "bin", "strop"), ["strop", *sys.argv[1:]])
