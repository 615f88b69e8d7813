import sys

from iel.cli.main import main

if __name__ == "__main__":  # Pools of processes import the main module again.
    sys.exit(main())
