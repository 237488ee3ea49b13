"""The card for a launch identity that would get a stored secret for the first time."""

from collections.abc import Callable, Sequence

from doorlatch_bridge.ipc.launch_messages import LaunchInput
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardField
from doorlatch_core.cards.sentence import compose_spans, format_server_title, quote_value, split_path
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER


def describe_launch(
    name: str, server: ServerSettings, inputs: Sequence[LaunchInput], app: str, redact: Callable[[str], str]
) -> Card:
    """`redact` removes stored secrets from a string."""
    kinds = {launch_input.kind for launch_input in inputs}
    directory = next((launch_input.value for launch_input in inputs if launch_input.kind == "directory"), "")
    if "url" in kinds:
        template = _("{app} wants to send your saved token for {server} to a new address.")
        warning = _("Whoever runs that address can use your token. Allow this only if you expect the address.")
    elif kinds == {"directory"}:
        template = _("{app} wants to start {server}, with your saved token, in a new folder: {directory}.")
        warning = _("Programs in that folder can take your token. Allow this only if you trust where it came from.")
    elif kinds == {"account"}:
        template = _("{app} wants to start {server}, with your saved token, using a different account or computer.")
        warning = _("Your token may reach that account or computer. Allow this only if you chose it yourself.")
    else:
        template = _("{app} wants to start {server}, with your saved token, in a way that you have not allowed yet.")
        warning = _("A different program may get your token. Allow this only if you recognise what is shown below.")
    sentence = compose_spans(
        template,
        app=app,
        server=format_server_title(name),
        directory=quote_value(redact(split_path(directory)[1] or directory)),
    )
    fields = tuple(CardField(label, sanitize_line(redact(value))) for label, value in _list_fields(server, inputs))
    return Card(sentence, "serious", (warning,), fields)


def _list_fields(server: ServerSettings, inputs: Sequence[LaunchInput]) -> list[tuple[str, str]]:
    argv = [PLACEHOLDER.sub("…", argument) for argument in (server.command or server.builtin or "", *server.args)]
    labels = {"directory": _("Folder"), "url": _("Address"), "search_path": _("Programs from")}
    fields = []
    for launch_input in inputs:
        if launch_input.kind in ("command", "argument"):
            argv[int(launch_input.name) + 1 if launch_input.name else 0] = launch_input.value
        elif launch_input.kind in labels:
            fields.append((labels[launch_input.kind], mask_value(launch_input.value)[0]))
        else:
            label = _("Setting {name}").format(name=sanitize_line(launch_input.name, 60))
            fields.append((label, mask_value({launch_input.name: launch_input.value})[0].popitem()[1] or _("(empty)")))
    return fields if server.url else [*fields, (_("Program"), " ".join(mask_value(argv)[0]))]
