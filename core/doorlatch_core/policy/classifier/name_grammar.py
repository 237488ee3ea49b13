"""Infers a tool's effect from its name."""

import re
from enum import IntEnum
from itertools import pairwise

from doorlatch_core.policy.lexicon import load_word_lists, split_words

_WORD_LISTS = load_word_lists("tool_words")
READ_VERBS = _WORD_LISTS["surely_verbs"] | _WORD_LISTS["read_verbs"]
_DELETE_VERBS = _WORD_LISTS["delete_verbs"] | _WORD_LISTS["delete_verbs_or_nouns"]
_CHANGE_VERBS = _WORD_LISTS["change_verbs"] | _WORD_LISTS["change_verbs_or_nouns"] | _DELETE_VERBS
_ACTION_VERBS = _CHANGE_VERBS | _WORD_LISTS["doing_verbs"]
_KNOWN_WORDS = (
    READ_VERBS
    | _ACTION_VERBS
    | _WORD_LISTS["reckoning_verbs"]
    | _WORD_LISTS["report_nouns"]
    | _WORD_LISTS["nouns_or_verbs"]
)
_DATABASE_WORDS = _WORD_LISTS["database_words"] | _WORD_LISTS["sql_engines"] | _WORD_LISTS["selected_from_a_database"]
_COMPOUND_VERBS = sorted(_WORD_LISTS["verbs_that_glue"])
_COMPOUND_CLAUSE = re.compile("(?:and|or)(create|update|delete|remove|replace|modify|set|add|insert)")
_MAX_WORD_LENGTH = 60


class NameEffect(IntEnum):
    """The effect that a name implies, in ascending severity. A name of several clauses has their maximum."""

    READ = 0
    UNKNOWN = 1  # no known verb
    ACT = 2  # it does something, which may be harmless
    CHANGE = 3
    DELETE = 4


def tokenize_name(name: str) -> list[str]:
    """Like `split_words`, but also splits a verb from a noun in a compound such as getuser."""
    return [part for word in split_words(name) for part in _split_compound(word)]


def _split_compound(word: str) -> tuple[str, ...]:
    if word in _KNOWN_WORDS or len(word) > _MAX_WORD_LENGTH:
        return (word,)
    for verb in _COMPOUND_VERBS:
        rest = word.removeprefix(verb)
        if rest != word and len(rest) > 2 and rest not in _WORD_LISTS["not_glued_endings"]:
            joined = _COMPOUND_CLAUSE.search(rest)
            return (verb, "and", joined[1]) if joined else (verb, *_split_compound(rest))
    for verb in _WORD_LISTS["verbs_that_end_a_word"]:
        if word.endswith(verb):
            return word.removesuffix(verb), verb
    return (word,)


def classify_name(name: list[str]) -> NameEffect:
    if not _WORD_LISTS["delete_verbs"].isdisjoint(name) or name[:1] in (["deletes"], ["removes"]):
        return NameEffect.DELETE
    clauses: list[list[str]] = [[]]
    for word in name:
        if word in _WORD_LISTS["conjunctions"] and clauses[-1]:
            clauses.append([])
        else:
            clauses[-1].append(word)
    effect = _classify_clause(clauses[0])
    for clause in filter(None, clauses[1:]):
        clause_effect = _classify_clause(clause)
        # In get_terms_and_conditions the second part is one more thing to get; in find_and_zap it is not.
        if clause_effect is not NameEffect.UNKNOWN or not clause[-1].endswith("s"):
            effect = max(effect, clause_effect)
        elif clause[0] in _WORD_LISTS["nouns_or_verbs"] and len(clause) > 1:
            effect = max(effect, NameEffect.ACT)
    if any(f"{first}_{second}" in _WORD_LISTS["change_phrases"] for first, second in pairwise(name)):
        return max(effect, NameEffect.ACT)
    return effect


def _classify_clause(clause: list[str]) -> NameEffect:
    for index, word in enumerate(clause):
        if word in READ_VERBS:
            return _classify_read_clause(clause[:index], word, clause[index + 1 :])
    if _is_computation(clause):
        return NameEffect.READ
    if not _ACTION_VERBS.isdisjoint(clause):
        return _classify_action_clause(clause)
    if _has_report_noun(clause):
        # report_status and log_metrics submit data; issue_details does not.
        return NameEffect.ACT if clause[0] in _WORD_LISTS["verbs_before_a_report"] else NameEffect.READ
    return NameEffect.ACT if clause and clause[0] in _WORD_LISTS["nouns_or_verbs"] else NameEffect.UNKNOWN


def _has_report_noun(clause: list[str]) -> bool:
    last = next((word for word in reversed(clause) if not word.isdigit() and word not in ("v", "tool")), "")
    return last in _WORD_LISTS["report_nouns"]


def _is_computation(clause: list[str]) -> bool:
    """check_deploy_status and is_empty, but not calculate_refund or deploy_estimate."""
    for index, word in enumerate(clause):
        if word in _ACTION_VERBS:
            return False
        if word in _WORD_LISTS["reckoning_verbs"] or (
            word in _WORD_LISTS["testing_verbs"] and _has_report_noun(clause)
        ):
            rest = clause[index + 1 :]
            if not _WORD_LISTS["change_verbs"].isdisjoint(rest):
                return False
            return word in ("is", "has") or (_ACTION_VERBS.isdisjoint(rest[-1:]) and not _has_leading_imperative(rest))
    return False


def _has_leading_imperative(rest: list[str]) -> bool:
    """The word before may only name a product: compute_stop_instance, list_share_item, but not list_pull_requests."""
    if not rest or rest[0] not in _ACTION_VERBS or rest[0] in _WORD_LISTS["things_that_are_read"]:
        return False
    is_noun_phrase = rest[-1].endswith("s") or _has_report_noun(rest) or rest[1:2] == ["request"]
    return rest[0] in _WORD_LISTS["never_nouns"] or rest[0] in _WORD_LISTS["seldom_nouns"] or not is_noun_phrase


def _classify_action_clause(clause: list[str]) -> NameEffect:
    index, verb = next((index, word) for index, word in enumerate(clause) if word in _ACTION_VERBS)
    if verb in _DELETE_VERBS or clause[-1] in _DELETE_VERBS:
        return NameEffect.DELETE
    if not _WORD_LISTS["change_verbs"].isdisjoint(clause) or not _WORD_LISTS["never_nouns"].isdisjoint(
        (verb, clause[-1])
    ):
        return NameEffect.CHANGE
    # deploy_status may well report, and merge_request_diffs too; post_message and vm_clone do not.
    is_noun_phrase = clause[-1] in _WORD_LISTS["report_nouns"] or clause[index + 1 : index + 2] in (
        ["request"],
        ["requests"],
    )
    return NameEffect.CHANGE if verb in _CHANGE_VERBS and not is_noun_phrase else NameEffect.ACT


def _classify_read_clause(before: list[str], verb: str, after: list[str]) -> NameEffect:
    is_unambiguous_verb = verb in _WORD_LISTS["surely_verbs"]
    if not _ACTION_VERBS.isdisjoint(before):
        if not _DELETE_VERBS.isdisjoint(before):
            return NameEffect.DELETE if before[-1] != "trash" else NameEffect.ACT
        if not (_WORD_LISTS["change_verbs"] | _WORD_LISTS["never_nouns"]).isdisjoint(before):
            return NameEffect.CHANGE
        # run_get_logs and merge_request_list name a thing first; share_list and post_search may not.
        is_noun_phrase = before[-1] in ("request", "requests") or is_unambiguous_verb
        runs_a_search = _WORD_LISTS["runners"].issuperset(_ACTION_VERBS.intersection(before)) and verb == "search"
        if not is_noun_phrase and not runs_a_search:
            return NameEffect.ACT
    if not after:
        # db_select reads; browser_select chooses an option.
        is_choice = verb == "select" and before and _DATABASE_WORDS.isdisjoint(before)
        return NameEffect.ACT if is_choice else NameEffect.READ
    if after[-1] in _WORD_LISTS["change_verbs"]:
        return NameEffect.CHANGE
    if f"{verb}_{after[-1]}" in _WORD_LISTS["change_phrases"]:
        return NameEffect.ACT
    if verb == "select" and _WORD_LISTS["selected_from_a_database"].isdisjoint(after):
        return NameEffect.ACT  # select_tab and select_project choose something
    if after[-1] in ("clean", "reset"):
        return NameEffect.DELETE
    if is_unambiguous_verb:
        # get_create_metadata describes a change; fetch_post may be an HTTP method.
        is_method = verb == "fetch" and after[0] in ("post", "put", "patch")
        return NameEffect.ACT if is_method or (verb == "get" and _is_created_on_get(after)) else NameEffect.READ
    # The word may be a noun, with the real verb after it: list_add_item, search_index_rebuild.
    if not _WORD_LISTS["change_verbs"].isdisjoint(after) or after[-1] in _WORD_LISTS["never_nouns"]:
        return NameEffect.ACT if after[-1].endswith("s") or verb == "preview" else NameEffect.CHANGE
    if after[-1] in _ACTION_VERBS and after[-1] not in _WORD_LISTS["things_that_are_read"]:
        return NameEffect.ACT
    return NameEffect.ACT if _has_leading_imperative(after) else NameEffect.READ


def _is_created_on_get(noun_phrase: list[str]) -> bool:
    if noun_phrase[-1] in ("url", "link") and not _WORD_LISTS["links_made_by_getting"].isdisjoint(noun_phrase):
        return True
    return (
        noun_phrase[0] in _WORD_LISTS["made_by_getting"]
        and noun_phrase[-1] not in _WORD_LISTS["report_nouns"]
        and not noun_phrase[-1].endswith("s")
    )
