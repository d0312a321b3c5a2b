import sys

from mpifed.cli.main import main

sys.exit(main())
