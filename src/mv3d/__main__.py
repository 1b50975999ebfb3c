"""`python -m mv3d`, which is how torchrun starts it."""

import sys

from mv3d.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
