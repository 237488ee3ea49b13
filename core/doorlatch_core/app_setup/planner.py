"""Builds the plan that routes each app's servers through Doorlatch."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from msgspec import structs

from doorlatch_core.app_setup import requirements
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry, scan_config_files
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.journal import read_journal
from doorlatch_core.app_setup.launch import (
    CannotProtectError,
    build_server_settings,
    get_launch,
    is_remote_plain_http,
    list_forwarded_variables,
    parse_launch,
    replace_launch,
    split_auth_keys,
)
from doorlatch_core.app_setup.naming import SecretNameAllocator, generate_name_candidates, is_same_launch, sanitize_name
from doorlatch_core.app_setup.oauth_settings import read_oauth_client
from doorlatch_core.app_setup.plan import EntryChange, SetupPlan, SkippedEntry, create_record
from doorlatch_core.app_setup.restrictions import AppRestrictions
from doorlatch_core.app_setup.shim_entry import (
    build_shim_launch,
    get_proxied_server_name,
    refuse_other_shim,
    restore_original_launch,
)
from doorlatch_core.app_setup.sign_in_check import (
    ProbeResult,
    ProbeTarget,
    SignInProbe,
    get_probe_target,
    report_unchecked,
)
from doorlatch_core.app_setup.stores import SetupSecretStore, SetupSettingsStore
from doorlatch_core.app_setup.template import LaunchTemplate
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.token_detection import SHELL_OPTIONS, is_secret_name
from doorlatch_core.settings.model import ServerSettings, Settings
from doorlatch_core.settings.parse import parse_settings
from doorlatch_core.settings.placeholders import APP_CWD, PLACEHOLDER, list_placeholder_names
from doorlatch_core.settings.validation import SettingValidationError, validate_settings

LAUNCH_FIELDS = (
    "command",
    "args",
    "env",
    "cwd",
    "pass_env",
    "url",
    "headers",
    "transport",
    "literal_args",
    "client_id",
    "redirect_uri",
)
RECORDED_FIELDS = ("command", "args", "env", "url", "headers")
HOST_FROM_APP = re.compile(r"(?:\w+://)?[^/?#]*\$\{app:")
DOLLAR_IN_WORD = re.compile(r"\$(?![{A-Z_])")
EXPANDING_PROGRAM = re.compile(r"(?:^|[/\\])(?:\w*sh|docker|podman|kubectl|wsl)(?:\.exe)?$", re.IGNORECASE)
MAX_PARALLEL_PROBES = 16
PROJECT_DEPENDENT_NOTE = _("Its token stays in the app's file, because the server depends on which project is open.")


def plan_protection(
    secrets: SetupSecretStore,
    settings: SetupSettingsStore,
    config_files: Iterable[AppConfigFile] | None = None,
    is_selected: Callable[[ServerEntry], bool] = lambda entry: True,
    probe: SignInProbe = report_unchecked,
) -> SetupPlan:
    """Plan protection of the entries in `config_files` for which `is_selected` is true.

    By default, scan the user-level files and the files that were protected before.
    """
    planner = _Planner(secrets, parse_settings(settings.get_text()))
    files_to_scan = planner.journal.list_config_files() if config_files is None else list(config_files)
    restrictions = AppRestrictions([*files_to_scan, *planner.journal.list_config_files()])
    scans = scan_config_files(files_to_scan)
    planner.plan.error_messages += [scan.error_message for scan in scans if scan.error_message]
    entries = [entry for scan in scans for entry in scan.entries if is_selected(entry)]
    probe_results = probe_entries(entries, restrictions, probe)
    for entry in entries:
        try:
            planner.add_entry(entry, restrictions, probe_results)
        except CannotProtectError as reason:
            planner.plan.skipped_entries.append(SkippedEntry(entry, str(reason)))
    return planner.plan


def probe_entries(
    entries: Iterable[ServerEntry], restrictions: AppRestrictions, probe: SignInProbe
) -> dict[ProbeTarget, ProbeResult]:
    """Probe, in parallel, each distinct remote server that would be protected if Doorlatch can sign in to it."""
    targets = set()
    for entry in entries:
        with suppress(CannotProtectError):
            if get_proxied_server_name(entry.value) is None and not get_launch(entry.value).get("command"):
                targets.add(validate_entry(entry, restrictions)[1])
    ordered_targets = [target for target in targets if target]
    with ThreadPoolExecutor(MAX_PARALLEL_PROBES) as executor:
        return dict(zip(ordered_targets, executor.map(probe, ordered_targets), strict=True))


def validate_entry(entry: ServerEntry, restrictions: AppRestrictions) -> tuple[Table, ProbeTarget | None]:
    """Return the launch keys of `entry`, and the server to probe first, if any.

    Raise CannotProtectError for an entry that would stop working, or start working, behind Doorlatch.
    """
    launch = parse_launch(entry.value)
    refuse_other_shim(launch)
    restrictions.check_entry(entry)
    app = entry.config_file.app
    template = LaunchTemplate(launch, app.placeholder, None, app)
    if app.blanks_dollars:
        _check_shell_variables(launch, template)
    server = _build_server(entry, template.launch)
    if server.url and not entry.config_file.app.supports_urls:
        raise CannotProtectError(_("The app ignores web addresses in this file. Add the server in Doorlatch instead."))
    sends_token = template.has_tokens or any(is_secret_name(name) for name in server.headers)
    if server.url and is_remote_plain_http(server.url) and sends_token:
        raise CannotProtectError(
            _("It sends its token over the network unencrypted. Change its address to start with https.")
        )
    try:
        validate_settings(Settings(servers={"": server}))
    except SettingValidationError as error:
        raise CannotProtectError(
            _("Its {setting} {problem}").format(setting=error.path[-1] or _("entry"), problem=error.message)
        ) from None
    literal_texts = {
        name: text if not re.search(app.placeholder or r"(?!)", text) else f"${{app:{name}}}"
        for name, text in template.variables.items()
    }

    def fill_tokens(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: literal_texts.get(match[2], match[0]), text)

    headers = {name: fill_tokens(value) for name, value in server.headers.items()}
    return launch, get_probe_target(
        structs.replace(server, url=server.url and fill_tokens(server.url), headers=headers)
    )


def _check_shell_variables(launch: Table, template: LaunchTemplate) -> None:
    """The app leaves an unset $NAME in an argument for a shell to expand, but would blank it in the shim's `env`."""
    argv = [str(argument) for argument in (launch.get("command"), *(launch.get("args") or ()))]
    if not (EXPANDING_PROGRAM.search(argv[0]) or any(argument in SHELL_OPTIONS for argument in argv)):
        return
    for text in template.moved_texts:
        if (match := re.fullmatch(r"\$\{?(\w+)\}?", text)) and match[1] not in os.environ:
            message = _("The app would no longer pass {variable} on to the shell or computer that fills it in.")
            raise CannotProtectError(message.format(variable=text))


def _build_server(entry: ServerEntry, launch: Table) -> ServerSettings:
    """Return the settings under which Doorlatch runs `launch` as the entry's app does."""
    app, server = entry.config_file.app, build_server_settings(launch)
    if server.command:
        has_tilde = any(argument.startswith(("~/", "~\\")) for argument in server.args)
        return structs.replace(server, literal_args=has_tilde and not app.expands_home)
    transport = None if app.detects_transport else server.transport
    return structs.replace(
        server, transport=transport, **read_oauth_client(entry.value | split_auth_keys(launch)[0], app)._asdict()
    )


class _Planner:
    def __init__(self, store: SetupSecretStore, settings: Settings) -> None:
        self.plan = SetupPlan()
        self.journal = read_journal()
        self._store = store
        self._accepted_servers = settings.servers
        self._secret_names = SecretNameAllocator(store, settings)

    def add_entry(
        self, entry: ServerEntry, restrictions: AppRestrictions, probe_results: dict[ProbeTarget, ProbeResult]
    ) -> None:
        if (proxied_server_name := get_proxied_server_name(entry.value)) is None:
            launch, target = validate_entry(entry, restrictions)
            if target:
                self._check_sign_in(probe_results[target])
        elif recorded_launch := self._get_launch_with_kept_tokens(entry, proxied_server_name):
            launch = recorded_launch
        else:
            self._upgrade_cwd(entry, proxied_server_name)
            return
        template, server, note = self._convert_entry(entry, launch)
        secrets = sorted(template.secrets)  # also those in fields that this kind of server does not use
        keeps_tokens = template.has_tokens and not secrets
        if keeps_tokens and get_proxied_server_name(entry.value) is not None:
            return
        if (
            keeps_tokens
            and entry.config_file.app.blanks_dollars
            and any(map(DOLLAR_IN_WORD.search, template.moved_texts))
        ):
            raise CannotProtectError(
                _("Its token has a $ that the app would drop, so it can be protected only in a keyring.")
            )
        name = self._assign_server_name(entry, server, may_share=not keeps_tokens)
        auth_values, remainder = split_auth_keys(entry.value) if server.url else ({}, entry.value)
        record = create_record(entry, name, template.launch | auth_values)
        record.keeps_tokens = keeps_tokens
        new_value = replace_launch(
            remainder, build_shim_launch(entry.config_file.app.name, name, launch, template.variables)
        )
        self.plan.secrets |= {secret: self._secret_names.values[secret] for secret in secrets}
        self.plan.changes.append(EntryChange(entry, new_value, record, tuple(secrets), note))

    def _check_sign_in(self, result: ProbeResult) -> None:
        if result.error_message:
            raise CannotProtectError(result.error_message)
        if result.requires_sign_in and self._store.error_message:
            message = _("It needs a sign-in, which Doorlatch could not store. {problem}")
            raise CannotProtectError(message.format(problem=self._store.error_message))

    def _upgrade_cwd(self, entry: ServerEntry, name: str) -> None:
        """Add the `cwd` that an earlier release omitted, which made a server with a stored token start in home."""
        server, record = self._accepted_servers.get(name), self.journal.find_record(entry)
        if not (record and record.original and record.server == name and server and server.command):
            return
        if (
            server.cwd is None
            and list_placeholder_names(server, "secret")
            and requirements.get_working_directory(entry) == APP_CWD
        ):
            self._put_server(name, structs.replace(server, cwd=APP_CWD), server)

    def _get_launch_with_kept_tokens(self, entry: ServerEntry, proxied_server_name: str) -> Table | None:
        record = self.journal.find_record(entry)
        if not (record and record.keeps_tokens and record.server == proxied_server_name):
            return None
        if self._store.error_message:
            self._add_kept_tokens_note()
            return None
        # The entry was protected without a keyring. Store its tokens now, unless the user has changed the server.
        accepted = self._accepted_servers.get(proxied_server_name)
        recorded = build_server_settings(record.original)
        if accepted is None or any(getattr(accepted, field) != getattr(recorded, field) for field in RECORDED_FIELDS):
            return None
        return restore_original_launch(record.original, get_launch(entry.value), str)

    def _convert_entry(self, entry: ServerEntry, launch: Table) -> tuple[LaunchTemplate, ServerSettings, str]:
        app = entry.config_file.app
        inline_template = LaunchTemplate(launch, app.placeholder, None, app)
        server = _build_server(entry, inline_template.launch)
        if server.command:
            server = structs.replace(server, cwd=requirements.get_fixed_directory(entry))
        if not inline_template.has_tokens:
            return inline_template, server, ""
        if self._store.error_message:
            self._add_kept_tokens_note()
            return inline_template, server, _("Its token stays in the app's file.")
        directory, variables = None, []
        if server.command:
            try:
                directory = requirements.get_working_directory(entry)
                variables = [*list_forwarded_variables(launch), *requirements.list_required_variables(entry, server)]
            except requirements.ProjectDependentError:
                return inline_template, server, PROJECT_DEPENDENT_NOTE
        secret_template = LaunchTemplate(
            launch, app.placeholder, partial(self._secret_names.allocate_name, entry.name), app
        )
        server = structs.replace(
            _build_server(entry, secret_template.launch), cwd=directory, pass_env=tuple(dict.fromkeys(variables))
        )
        if HOST_FROM_APP.match(server.url or ""):  # the bridge sends no stored token to a host that the app chooses
            return (
                inline_template,
                _build_server(entry, inline_template.launch),
                _("Its token stays in the app's file, because the app sets its address."),
            )
        return secret_template, server, ""

    def _add_kept_tokens_note(self) -> None:
        note = _("Tokens stay in the apps' own files for now. {problem} Then run the set-up again.").format(
            problem=self._store.error_message
        )
        if note not in self.plan.notes:
            self.plan.notes.append(note)

    def _assign_server_name(self, entry: ServerEntry, server: ServerSettings, may_share: bool) -> str:
        """Add `server` to the plan and return its name. A server that is already in the settings keeps its rules."""
        known_servers = {**self._accepted_servers, **self.plan.servers}
        record = self.journal.find_record(entry)
        if record and record.original and record.server in known_servers:
            is_same = may_share and is_same_launch(known_servers[record.server], server)
            if is_same or not self._is_used_by_another(record.server, entry):
                return self._put_server(record.server, server, known_servers[record.server])
        used_names = {name.casefold() for name in known_servers}
        qualifier = entry.project.name if entry.project else entry.config_file.app.name
        for name in generate_name_candidates(sanitize_name(entry.name), qualifier):
            if name.casefold() not in used_names:
                break
            if (
                name in known_servers
                and may_share
                and is_same_launch(known_servers[name], server)
                and not self._has_kept_tokens(name)
            ):
                return self._put_server(name, server, known_servers[name])
        # An entry that diverged in one of several apps inherits the rules of its previous server.
        return self._put_server(name, server, known_servers.get(record.server) if record and record.original else None)

    def _put_server(self, name: str, server: ServerSettings, rules: ServerSettings | None) -> str:
        if rules and is_same_launch(rules, server):
            pass_env = tuple(dict.fromkeys(rules.pass_env + server.pass_env))
            server = structs.replace(rules, pass_env=pass_env, cwd=rules.cwd or server.cwd)
        elif rules:
            launch = {field: getattr(server, field) for field in LAUNCH_FIELDS}
            server = structs.replace(rules, builtin=None, options={}, **launch)
        if server != self._accepted_servers.get(name):
            self.plan.servers[name] = server
            self.plan.previous_servers[name] = self._accepted_servers.get(name)
        return name

    def _is_used_by_another(self, server: str, entry: ServerEntry) -> bool:
        others = [record for record in self.journal.records if not record.undone and not record.is_for(entry)]
        return any(record.server == server for record in (*others, *(change.record for change in self.plan.changes)))

    def _has_kept_tokens(self, server: str) -> bool:
        """Whether the server's tokens are still in an app's file.

        Such a server is never shared: storing one app's token later would expose it to the other app.
        """
        records = (*self.journal.records, *(change.record for change in self.plan.changes))
        return any(record.server == server and record.keeps_tokens for record in records)
