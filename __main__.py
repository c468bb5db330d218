"""Makes `python -m feedline` the `feedline` command."""

from feedline.cli import main

main()
