"""Infers a tool's default effect from its name, annotations, parameters and description."""

import re
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from doorlatch_core.policy.classifier.name_grammar import READ_VERBS, NameEffect, classify_name, tokenize_name
from doorlatch_core.policy.classifier.parameters import has_default_output_file, list_enum_values
from doorlatch_core.policy.lexicon import load_word_lists, normalize_key
from doorlatch_core.tool import Tool

EffectKind = Literal["read", "change", "delete", "sql", "shell"]

_WORD_LISTS = load_word_lists("tool_words")
_INSPECTION_VERBS = READ_VERBS | _WORD_LISTS["reckoning_verbs"] | _WORD_LISTS["testing_verbs"]
_PREPOSITIONS = frozenset("of in for from by with that matching about on".split())
_FIRST_SENTENCE = re.compile(r"[^.\n:;(]{0,200}")
_DESCRIBES_CHANGE = re.compile(
    r"(?:\. (?:Also |This |It )?|\b(?:[Tt]his tool|[Ii]t also|and) )"
    r"(?i:will (?:create|save|write|mark|send|delete|remove|overwrite)"
    r"|creates|saves|writes|marks|sends|deletes|removes|overwrites) (?:a|an|the|it|them|each|all) "
    r"|\((?:sets|unhides?)\b"
)
# A whole clause, so that "Optionally saves it to a file" and "Save it to a file if a path is given" do not match.
_DESCRIBES_SAVING = re.compile(
    r"(?:\A\s*|\. |\band )(?:save|write|store|download|export|dump)s? [^.]{0,100}?\b(?:to|into|on|as) (?:\w+ ){0,3}?"
    r"(?:files?|disk|directory|folder|filesystem)\b(?![^.]{0,80}\b(?:if|when|optional)\b)",
    re.IGNORECASE,
)


class CallEffect(Struct, frozen=True):
    """The classification of a call, with the reason for it."""

    is_read: bool
    kind: EffectKind
    reason: str


def create_effect(kind: EffectKind, reason: str) -> CallEffect:
    return CallEffect(kind == "read", kind, reason)


def classify_tool(tool: Tool, name: list[str], name_effect: NameEffect) -> CallEffect:
    hint = tool.hints.get("readOnlyHint")
    keys = {normalize_key(key) for key, schema in tool.parameters.items() if not list_enum_values(schema)}
    takes_command = not keys.isdisjoint(_WORD_LISTS["command_parameters"])
    if name_effect is NameEffect.DELETE:
        return create_effect("delete", "its name says that it deletes something")
    if _is_command_runner(name, name_effect, keys, takes_command, hint is True):
        return create_effect("shell", "it runs commands or code")
    if name_effect is NameEffect.CHANGE:
        return create_effect("change", "its name says that it changes something")
    if _DESCRIBES_SAVING.search(tool.description) or has_default_output_file(tool, name):
        return create_effect("change", "its description says that it writes a file")
    if hint is True and _classify_description(tool.description) >= NameEffect.CHANGE:
        return _classify_without_hints(tool, name, name_effect, keys)
    if hint is True:
        return create_effect("read", "its server says that it only reads")
    if hint is False or tool.hints.get("destructiveHint") is True:
        return create_effect("change", "its server says that it may change something")

    return _classify_without_hints(tool, name, name_effect, keys)


def _classify_without_hints(tool: Tool, name: list[str], name_effect: NameEffect, keys: set[str]) -> CallEffect:
    described = _classify_description(tool.description)
    if described is NameEffect.DELETE:
        return create_effect("delete", "its description says that it deletes something")
    if described is NameEffect.CHANGE or _DESCRIBES_CHANGE.search(tool.description):
        return create_effect("change", "its description says that it changes something")
    if not keys.isdisjoint(_WORD_LISTS["changing_parameters"]):
        return create_effect("change", "it takes arguments that only a change needs")
    if "fetch" in name and not keys.isdisjoint(("remote", "remotename")):
        return create_effect("change", "it fetches into a local repository")
    takes_payload = not keys.isdisjoint(_WORD_LISTS["payload_parameters"])
    takes_action = not {"action", "operation"}.isdisjoint(map(normalize_key, tool.parameters))
    # troubleshoot_run(action) may also retry it.
    if name_effect is NameEffect.READ and not (takes_action and READ_VERBS.isdisjoint(name)):
        has_read_verb = not _INSPECTION_VERBS.isdisjoint(name)
        # ticket_status(status) may set it.
        if has_read_verb or not (takes_payload or name[-1] in keys):
            return create_effect("read", "its name says that it only reads")
    if name_effect is NameEffect.UNKNOWN and not takes_payload and keys.isdisjoint(_WORD_LISTS["action_parameters"]):
        if described is NameEffect.READ:
            return create_effect("read", "its description says that it only reads")
        if not keys.isdisjoint(_WORD_LISTS["paging_parameters"]):
            return create_effect("read", "its arguments are those of a search or a list")
    return create_effect("change", "nothing shows that it only reads")


def _is_command_runner(
    name: list[str], name_effect: NameEffect, keys: set[str], takes_command: bool, has_read_only_hint: bool
) -> bool:
    if name_effect is NameEffect.READ:
        return takes_command and not has_read_only_hint
    runs = not {"eval", "evaluate", *_WORD_LISTS["runners"]}.isdisjoint(name)
    if takes_command:
        return runs or not has_read_only_hint or not _WORD_LISTS["shell_words"].isdisjoint(name)
    if runs and not (_WORD_LISTS["shell_objects"].isdisjoint(name) and keys.isdisjoint(("code", "function"))):
        return True
    return not _WORD_LISTS["shell_words"].isdisjoint(name) and (
        runs or name[-1] in _WORD_LISTS["shell_words"] or not has_read_only_hint
    )


def _classify_description(description: str) -> NameEffect:
    """Only a description that opens with a verb counts: "Lists the...", "Permanently delete a..."."""
    match = _FIRST_SENTENCE.match(description.lstrip())
    sentence = [
        word for word in tokenize_name(match[0] if match else "") if word.endswith("ply") or not word.endswith("ly")
    ]
    if not sentence:
        return NameEffect.UNKNOWN
    verbs = [
        sentence[0],
        *(word for before, word in pairwise(sentence) if before in ("and", "or", "then")),
    ]
    stems = [{verb, verb.removesuffix("s"), verb.removesuffix("es")} for verb in verbs]
    if stems[0] & _WORD_LISTS["delete_verbs"]:
        return NameEffect.DELETE
    if stems[0] & (_WORD_LISTS["change_verbs"] | _WORD_LISTS["never_nouns"]):
        return NameEffect.CHANGE
    if sentence[0] in _WORD_LISTS["recording_verbs"] and _PREPOSITIONS.isdisjoint(sentence[1:2]):
        return NameEffect.CHANGE
    asks = sentence[0] in ("check", "checks") and sentence[1:2] in (["if"], ["whether"])
    reads = asks or stems[0] & ((READ_VERBS - {"select", "query"}) | {"return"})
    does_more = any(classify_name([stem]) > NameEffect.UNKNOWN for later in stems[1:] for stem in later)
    return NameEffect.READ if reads and not does_more else NameEffect.UNKNOWN
