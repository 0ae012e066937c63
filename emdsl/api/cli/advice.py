"""Messages are written far from the commands, and may advise an option that the running one does not have."""

import re

import click

QUOTED = r"(?<!\w)'[^'\n]*'"  # users' text, in which nothing is an option or the end of a sentence
SENTENCE = re.compile(rf"(?:{QUOTED}|[^\n])+?(?:[.?] +(?=[A-Z-])|\n|$)|\n")


def options_of(command: click.Command) -> set[str]:
    return {name for param in command.params for name in (*param.opts, *param.secondary_opts) if name[:2] == "--"}


def for_command(message: str, root: click.Context) -> str:
    """Returns the message without the sentences that name another command's option. The first, its cause, stays."""
    assert isinstance(root.command, click.Group)
    commands = root.command.commands
    lacking = set().union(*map(options_of, commands.values())) - options_of(commands[root.invoked_subcommand or ""])
    cause, *advice = SENTENCE.findall(message) or [""]
    kept = (text for text in advice if lacking.isdisjoint(re.findall(r"--[a-z][a-z-]*", re.sub(QUOTED, "", text))))
    return "".join([cause, *kept]).rstrip()
