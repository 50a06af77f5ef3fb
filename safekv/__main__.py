import sys

from safekv.cli import main

sys.exit(main())
