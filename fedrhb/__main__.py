"""`python -m fedrhb`."""

import sys

from fedrhb.cli import main

sys.exit(main())
