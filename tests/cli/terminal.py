import os
import pty
import subprocess
import sys
from pathlib import Path


def on_a_terminal(*arguments, columns=80):
    """What the installed command writes to a terminal."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"COLUMNS": str(columns), "TERM": "xterm"}
    command = [Path(sys.executable).with_name("chunkstore"), *arguments]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        try:
            while data := screen.read(4096):
                shown += data
        except OSError:  # how Linux says that the other end has closed
            pass
    return shown.decode()
