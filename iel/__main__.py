import sys

from iel.cli.main import main

sys.exit(main())
