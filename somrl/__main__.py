"""Run the command line with `python -m somrl`."""

from somrl.cli import main

main()
