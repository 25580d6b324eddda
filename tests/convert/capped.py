"""A conversion in a process of its own, under a cap on memory and on processor time."""

import json
import subprocess
import sys

_PROGRAM = """
import importlib, json, math, resource, sys, time, warnings
import chunkstore as cs

source, target, options, modules, mebibytes, seconds = json.loads(sys.argv[1])
for module in modules:
    importlib.import_module(module)
warnings.simplefilter("ignore")
resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time() + seconds),) * 2)
try:
    print(len(cs.convert(source, target, **options)), "rows")
except (ValueError, cs.ChunkstoreError) as error:
    print(f"{type(error).__name__}: {error}")
"""


def convert_capped(source, *, imports=(), mebibytes=2048, seconds=2, **options):
    """Return "<n> rows", or the error as "<type>: <message>". The time to import `imports` does not count."""
    arguments = json.dumps([str(source), f"{source}.dataset", options, imports, mebibytes, seconds])
    done = subprocess.run([sys.executable, "-c", _PROGRAM, arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[-2000:]}"
    return done.stdout.strip()
