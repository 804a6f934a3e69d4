"""The `taylorfit` command."""

import atexit
import gc
import os
import sys


def main() -> None:
    # The runner spreads work over the cores itself, and starting BLAS threads costs time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage: collect rarely, and skip the last collections at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        from taylorfit.commands.group import taylorfit

        # On Windows click would take the expression x*y for a wildcard.
        taylorfit(prog_name="taylorfit", windows_expand_args=False)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
