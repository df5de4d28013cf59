"""The command line. Each command imports what it needs when it runs, so that starting is quick."""


def main() -> None:
    from workbench.cli.app import run

    raise SystemExit(run())
