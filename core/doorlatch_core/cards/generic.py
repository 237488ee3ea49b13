"""A sentence for any tool, made of the words of its name and the arguments that name its target."""

import re
import tomllib
from functools import cache
from itertools import groupby

import msgspec
from msgspec import Struct

from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import TextSpan
from doorlatch_core.cards.sentence import ActionPhrase, Spans, compose_spans, merge_spans, quote_value
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.tool import Json
from doorlatch_resources import RESOURCES

MAX_NAME_WORDS = 7
_CONNECTIVES = {"to", "from", "in", "into", "on", "for", "with", "by", "as", "of", "at", "and", "or"}
_ACTION_ARGUMENTS = ("action", "operation", "method", "op")
_SPLIT_NUMBER = re.compile(r"[a-z] \d+ [a-z]\b|\b[a-z]{1,2} \d+")  # k8s, s3
_BARE_IDENTIFIERS = ("id", "uid", "name", "path", "url", "key")
_IDENTIFIERS = ("", "name", "slug", "id", "uid", "number", "key", "path", "url")


class CardVocabulary(Struct, frozen=True, forbid_unknown_fields=True):
    """The word lists from which sentences for unknown tools are built."""

    verbs: frozenset[str]
    verbs_or_nouns: frozenset[str]
    vague: frozenset[str]
    making: frozenset[str]
    renaming: frozenset[str]
    searching: frozenset[str]
    attributes: frozenset[str]
    serious: frozenset[str]
    no_article: frozenset[str]
    spellings: dict[str, str]
    labels: dict[str, str]


@cache
def load_vocabulary() -> CardVocabulary:
    lists = tomllib.loads((RESOURCES / "wording" / "vocabulary.toml").read_text(encoding="utf-8"))
    return msgspec.convert(
        {name: value.split() if isinstance(value, str) else value for name, value in lists.items()}, CardVocabulary
    )


def format_name_words(name_words: list[str]) -> str:
    spellings = load_vocabulary().spellings
    text = " ".join(spellings.get(word, word) for word in name_words)
    return _SPLIT_NUMBER.sub(lambda parts: parts[0].replace(" ", ""), text)


def get_action_argument(arguments: Json) -> str:
    """Return the argument that selects the operation of a multi-purpose tool, or ""."""
    return next((arguments[key][:200] for key in _ACTION_ARGUMENTS if isinstance(arguments.get(key), str)), "")


def build_generic_action(server_name: str, tool_name: str, arguments: Json) -> ActionPhrase:
    vocabulary = load_vocabulary()
    name = split_words(tool_name[:200])
    if len(name) > 1 and name[0] in split_words(server_name) and name[0] not in vocabulary.verbs:
        name = name[1:]
    verbs, object_words = _split_verbs(name)
    action_argument = get_action_argument(arguments)
    if action_argument == arguments.get("method") and not vocabulary.vague.issuperset(verbs):
        action_argument = ""  # with a specific verb, `method` is only an option
    serious = vocabulary.serious.intersection(name + split_words(action_argument))
    if verbs and vocabulary.vague.issuperset(verbs) and action_argument in vocabulary.verbs | vocabulary.verbs_or_nouns:
        verbs, action_argument = [action_argument], ""
    # Only a short ASCII name is rendered as trusted text; any other is quoted.
    if (
        verbs
        and object_words
        and len(name) <= MAX_NAME_WORDS
        and all(word.isascii() and len(word) < 20 for word in name)
    ):
        spans = merge_spans([TextSpan(format_name_words(verbs)), *_describe_objects(verbs[0], object_words, arguments)])
    elif len(name) == len(verbs) == 1 and (target := _find_target(verbs[0], [], arguments)):
        spans = merge_spans([TextSpan(f"{format_name_words(verbs)} "), *target[1]])
    else:
        spans = compose_spans(_("use the tool {name}"), name=quote_value(tool_name))
    if action_argument:
        spans = compose_spans(_("{action} (action: {name})"), action=spans, name=quote_value(action_argument))
    return ActionPhrase(spans, "serious" if serious else "change")


def _split_verbs(name: list[str]) -> tuple[list[str], list[str]]:
    """Both create_issue and issue_create give (create, issue)."""
    vocabulary = load_vocabulary()
    any_verb = vocabulary.verbs | vocabulary.verbs_or_nouns
    start = next((index for index, word in enumerate(name) if word in vocabulary.verbs), None)
    if name and name[0] in any_verb and (start is None or name[1:2] in (["and"], ["or"])):
        start = 0
    elif start is None:
        start = next((index for index in range(len(name) - 1, 0, -1) if name[index] in any_verb), None)
    if start is None or name[start] == "request" != name[0]:
        return [], name
    verbs, end = [name[start]], start + 1
    while end + 1 < len(name) and name[end] in ("and", "or") and name[end + 1] in any_verb:
        verbs, end = verbs + name[end : end + 2], end + 2
    if name[start : end + 1] in (["pause", "resume"], ["start", "stop"], ["enable", "disable"]):
        verbs, end = [name[start], "or", name[end]], end + 1
    before, after = name[:start], name[end:]
    if before in (["bulk"], ["batch"], ["force"]):
        return [*before, *verbs], after
    return verbs, before + after


def _describe_objects(verb: str, name: list[str], arguments: Json) -> list[TextSpan]:
    """Describe each noun in `name`, as in add_team_to_project, with the argument that identifies it."""
    spans, previous = [], [verb]
    for position, (is_connective, group) in enumerate(groupby(name, _CONNECTIVES.__contains__)):
        noun = list(group)
        key, target = (None if is_connective else _find_target(verb, noun, arguments, is_main=position == 0)) or (
            "",
            (),
        )
        # The `uid` of delete_dashboard_panel may be the dashboard's, so it is not attributed to a noun.
        is_owner_ambiguous = key in _BARE_IDENTIFIERS and len(name) > 1 and verb not in load_vocabulary().making
        if target and not is_owner_ambiguous:
            spans += [TextSpan(f" the {format_name_words([*noun[:-1], _singularize(noun[-1])])} "), *target]
        else:
            needs_article = not is_connective and previous not in (["by"], ["with"], ["query"])
            spans.append(TextSpan(f" {_choose_article(noun) if needs_article else ''}{format_name_words(noun)}"))
            spans += (
                [TextSpan(f" ({format_name_words([key])}: "), *target, TextSpan(")")]
                if target and key not in name
                else []
            )
        previous = noun
    return spans


def _find_target(verb: str, noun: list[str], arguments: Json, is_main: bool = True) -> tuple[str, Spans] | None:
    vocabulary = load_vocabulary()
    if vocabulary.no_article.intersection(noun[:1]) or vocabulary.attributes.intersection(noun[-1:]):
        return None
    if is_main and noun and verb in vocabulary.searching:
        return None
    normalized_arguments = {"".join(split_words(key[:80])): value for key, value in list(arguments.items())[:200]}
    stems = ["".join([*noun[index:-1], _singularize(noun[-1])]) for index in range(len(noun))]
    candidates = [stem + suffix for stem in stems for suffix in _IDENTIFIERS]
    if is_main and verb in vocabulary.making:
        candidates = [stem + "name" for stem in stems] + ["name", "title", *candidates]
    elif is_main:
        # Beside an identifier, or when updating, `name` is likely to be the new name.
        candidates += _BARE_IDENTIFIERS[:2] if verb in vocabulary.renaming else _BARE_IDENTIFIERS
    for key in candidates:
        value = normalized_arguments.get(key)
        if type(value) is int or (isinstance(value, str) and 0 < len(value) <= 200 and "\n" not in value):
            return key, quote_value(value)
    return None


def _singularize(word: str) -> str:
    if word.endswith(("ss", "us", "is", "ias", "ics", "ies", "dns", "os")):
        return f"{word[:-3]}y" if word.endswith("ies") and word not in ("series", "cookies", "movies") else word
    return word.removesuffix("es") if word.endswith(("sses", "xes", "ches", "shes")) else word.removesuffix("s")


def _choose_article(noun: list[str]) -> str:
    if noun[-1].endswith("s") and not noun[-1].endswith(("ss", "us")):
        return ""
    if load_vocabulary().no_article.intersection((noun[0], noun[-1])):
        return ""
    text = format_name_words(noun)
    vowel_sound = text[0] in "aeiouAEFHILMNORSX" and not text.startswith(("us", "uni", "one"))
    return "an " if vowel_sound else "a "
