"""Cards and history sentences for MCP requests other than tool calls."""

from doorlatch_core.app_names import format_app_name
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardField
from doorlatch_core.cards.fields import build_fields, format_json, sanitize_field_value
from doorlatch_core.cards.sentence import Spans, compose_spans, describe_path, format_server_title, quote_value
from doorlatch_core.policy.paths.resolver import convert_file_url
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.tool import Json, as_object

SAMPLING, ELICITATION = "sampling/createMessage", "elicitation/create"
# For each method: the sentence on a card, the sentence in the history, and the parameter that fills {target}.
TEMPLATES = {
    "resources/read": (
        _("{app} wants to read {target}, using {server}."),
        _("{app} asked to read {target}, using {server}."),
        "uri",
    ),
    "resources/subscribe": (
        _("{app} wants to be told when {target} changes, using {server}."),
        _("{app} asked to be told when {target} changes, using {server}."),
        "uri",
    ),
    "prompts/get": (
        _("{app} wants to load the prompt {target}, using {server}."),
        _("{app} asked to load the prompt {target}, using {server}."),
        "name",
    ),
    "completion/complete": (
        _("{app} wants suggestions from {server}."),
        _("{app} asked {server} for suggestions."),
        "",
    ),
    SAMPLING: (
        _("The server {server} wants to send its own question to the AI in {app}."),
        _("The server {server} asked to send its own question to the AI in {app}."),
        "",
    ),
    ELICITATION: (
        _("The server {server} wants to ask you something in {app}."),
        _("The server {server} wanted to ask you something in {app}."),
        "",
    ),
}
_UNKNOWN_METHOD = _("{app} and {server} want to exchange a request that Doorlatch does not know: {target}.")


def describe_request(app: str, server_name: str, method: str, params: Json) -> Card:
    masked: Json = mask_value(params)[0]
    template, _history_template, target_key = TEMPLATES.get(method, (_UNKNOWN_METHOD, "", ""))
    sentence = _fill_template(template, app, server_name, masked.get(target_key) if target_key else method)
    raw = escape_invisible(format_json(masked))
    if method == SAMPLING:
        warning = _("The server gets the AI’s answer, which can include things from your conversation.")
        return Card(sentence, "read", (warning,), _list_sampling_fields(masked), raw=raw)
    if method == ELICITATION:
        warning = _("The server gets whatever you enter. Never enter a password there.")
        fields = build_fields({key: masked[key] for key in ("message", "url") if key in masked})[0]
        return Card(sentence, "read", (warning,), fields, raw=raw)
    return Card(sentence, "read" if method in TEMPLATES else "serious", fields=build_fields(masked)[0], raw=raw)


def summarize_request(app: str, server_name: str, method: str, params: Json) -> Spans:
    """`method` must be a key of TEMPLATES."""
    _card_template, template, target_key = TEMPLATES[method]
    return _fill_template(template, app, server_name, params.get(target_key, _("something")))


def _fill_template(template: str, app: str, server_name: str, target: object) -> Spans:
    is_file = isinstance(target, str) and target.startswith("file://")
    target_text = describe_path(convert_file_url(str(target))) if is_file else quote_value(target)
    return compose_spans(
        template, app=format_app_name(app), server=format_server_title(server_name), target=target_text
    )


def _list_sampling_fields(params: Json) -> tuple[CardField, ...]:
    messages = params.get("messages")
    contents = [as_object(message).get("content") for message in messages] if isinstance(messages, list) else []
    blocks = [block for content in contents for block in (content if isinstance(content, list) else [content])]
    texts = [str(as_object(block).get("text", _("(something that is not text)"))) for block in blocks]
    fields = [CardField(_("Its question"), sanitize_field_value("\n".join(texts)))]
    if params.get("systemPrompt"):
        fields.append(CardField(_("Its instructions for the AI"), sanitize_field_value(str(params["systemPrompt"]))))
    return tuple(fields)
