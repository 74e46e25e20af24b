import sys

from ortpatch.cli import main

sys.exit(main())
