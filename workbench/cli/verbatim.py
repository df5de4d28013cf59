"""For a command whose last arguments belong to another program."""

from typing import Any

from typer.core import TyperCommand, TyperOption


class VerbatimCommand(TyperCommand):
    """Parses its own options, up to the first `--`, `-m` or plain word.

    That argument and all that follow it are left in `context.args`, exactly as typed.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        take_a_value = {
            name
            for parameter in self.params
            if isinstance(parameter, TyperOption) and not parameter.is_flag
            for name in parameter.opts
        }
        end = 0
        while end < len(args) and args[end].startswith("-") and args[end] not in ("--", "-m", "-"):
            end += 2 if args[end] in take_a_value else 1
        super().parse_args(ctx, args[:end])
        ctx.args = args[end:]
        return args[end:]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "(SCRIPT | -m MODULE | -- COMMAND) [ARG]..."]
