"""The group of commands, which turns any failure of one into a message and an exit status."""

from typing import Any

import click

from emdsl.api.cli.advice import for_command
from emdsl.errors import Error, UsageError, printable

INTERRUPTED = 130  # the status that a shell gives after Ctrl-C


class Commands(click.Group):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        """Runs a command. On Windows click would expand even a quoted pattern, which must stay one argument."""
        return super().main(*arguments, **{"windows_expand_args": False, **settings})

    def add_command(self, command: click.Command, name: str | None = None) -> None:
        command.params.append(debug_option())
        super().add_command(command, name)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            context.exit(INTERRUPTED)
        except Exception as error:
            if context.meta.get("debug"):
                raise
            click.echo(f"error: {for_command(_message(error), context)}", err=True)
            context.exit(2 if isinstance(error, UsageError) else 1)


def _message(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"internal error ({type(error).__name__}: {printable(str(error))[:300]}). --debug shows where."


def debug_option() -> click.Option:
    def remember(context: click.Context, option: click.Parameter, value: bool) -> None:
        context.meta["debug"] = context.meta.get("debug") or value

    return click.Option(
        ["--debug"], is_flag=True, expose_value=False, callback=remember, help="Show a traceback on an error."
    )
