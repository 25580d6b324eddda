"""`python -m chunkstore` is the `chunkstore` command."""

import sys

from chunkstore.cli import main

if __name__ == "__main__":
    sys.exit(main())
