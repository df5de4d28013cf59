"""Runs the workbench from a checkout: `python main.py`."""

from workbench.cli import main

if __name__ == "__main__":
    main()
