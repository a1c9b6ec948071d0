"""`python -m binheft`."""

import sys

from binheft.cli import main

sys.exit(main())
