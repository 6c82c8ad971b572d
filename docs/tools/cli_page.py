"""The reference page of the commands, from the text that `--help` prints."""

import inspect
import re
from typing import Any

import typer
from markup import Section, bullet, fenced

from xlaplug_cli.app import app

# Help is plain text. These are the words that Markdown should show as code.
_CODE = re.compile(
    r"`[^`]*`|(?P<word>(?<![\w-])"
    r"(?:--?[a-z][\w-]*|[A-Z:]+=[A-Z]+|[A-Z]+_[A-Z_=\d]+|\.[a-z][a-z0-9]+))"
)


def cli_page() -> tuple[Section, list[str]]:
    """Return the page, and the commands and flags that have no help."""
    root: Any = typer.main.get_command(app)
    context = typer.Context(root, info_name="xlaplug")
    contexts = [context]
    contexts += (typer.Context(x, context, info_name=name) for name, x in root.commands.items())
    undocumented = [x.command_path for x in contexts if not x.command.help]
    undocumented += (
        f"{x.command_path} {parameter.opts[0]}"
        for x in contexts
        for parameter in x.command.params
        if not getattr(parameter, "help", None)
    )
    introduction = "This is the text of `--help`. docs/commands.md has the JSON and the formats."
    return Section(
        "Command line", [introduction], children=[*map(_command, contexts)]
    ), undocumented


def _command(context: typer.Context) -> Section:
    command, path = context.command, context.command_path
    usage = " ".join([path, *command.collect_usage_pieces(context)])
    paragraphs = [fenced("text", usage), _marked(command.help)]
    for kind in "argument", "option":
        parameters = (x for x in command.params if x.param_type_name == kind)
        records = filter(None, (x.get_help_record(context) for x in parameters))
        if lines := [bullet(f"`{term}`", _marked(_plain_notes(text))) for term, text in records]:
            paragraphs += [f"**{kind.capitalize()}s**", "\n".join(lines)]
    paragraphs.append(_marked(command.epilog))
    return Section(f"`{path}`", paragraphs, [path] if context.parent else [])


def _plain_notes(text: str) -> str:
    """Turn the `[default: 1; x>=1]` that ends a flag's help into sentences."""
    found = re.fullmatch(r"(.*?)  \[(.*)\]", text, re.DOTALL)
    if not found:
        return text
    sentences = [found[1]]
    for note in re.split(r"; (?![^(]*\))", found[2]):
        if default := re.fullmatch(r"default: \(?(.*?)\)?", note):
            sentences.append(f"Default: {default[1]}.")
        elif bounds := re.fullmatch(r"(.*)<=x<=(.*)", note):
            sentences.append(f"From {bounds[1]} to {bounds[2]}.")
        elif note != "required":
            sentences.append(note.replace("x>=", "At least ") + ".")
    return " ".join(sentences)


def _marked(text: str | None) -> str:
    paragraphs = []
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        # This mark keeps `--help` from joining the lines, which are examples.
        if paragraph.startswith("\b\n"):
            paragraphs.append(fenced("text", inspect.cleandoc(paragraph[1:])))
        else:
            paragraphs.append(_CODE.sub(lambda x: f"`{x[0]}`" if x["word"] else x[0], paragraph))
    return "\n\n".join(paragraphs)
