"""Makes `python -m feedline.cli` the `feedline` command."""

from feedline.cli import main

main()
