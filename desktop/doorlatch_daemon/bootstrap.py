"""Construct the daemon's components, connect their signals, and start the services that a role needs.

A signal's listeners run in the order in which they are connected here.
"""

import asyncio
import logging
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from doorlatch_bridge.ipc import messages
from doorlatch_bridge.ipc.launch_messages import CheckLaunch
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core import __version__
from doorlatch_core.app_setup.journal import remove_interrupted_writes
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations
from doorlatch_core.install.autostart import repair_login_item
from doorlatch_daemon.api.command_handlers import CommandHandlers
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.approvals.confirmations import ConfirmationQueue
from doorlatch_daemon.approvals.inbox_review import expire_outdated_requests
from doorlatch_daemon.approvals.pin_review import PinReviewer
from doorlatch_daemon.container import Daemon
from doorlatch_daemon.messages import BeginSignIn, DaemonRole, FinishSignIn, Quit, SignOut
from doorlatch_daemon.messages.setup import ProtectApps, UndoSetup
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.runtime.command_server import listen_for_commands
from doorlatch_daemon.runtime.events import FrontendRegistry, HealthIssues, Notifier
from doorlatch_daemon.services.app_setup.commands import SetupCommands
from doorlatch_daemon.services.app_setup.service import AppSetupService
from doorlatch_daemon.services.app_setup.watcher import AppConfigMonitor
from doorlatch_daemon.services.audit_export.service import AuditExportService
from doorlatch_daemon.services.consent_scheduler import ConsentScheduler
from doorlatch_daemon.services.diagnostics import Diagnostics
from doorlatch_daemon.services.history_maintenance import HistoryMaintenance
from doorlatch_daemon.services.http_access import HttpAccess
from doorlatch_daemon.services.key_review import KeyReviewer
from doorlatch_daemon.services.launch_review.service import LaunchReviewer
from doorlatch_daemon.services.managed_rules import ManagedRulesService
from doorlatch_daemon.services.oauth.service import OAuthService
from doorlatch_daemon.services.policy_check import PolicyChecker
from doorlatch_daemon.services.settings_review import SettingsReviewer
from doorlatch_daemon.services.slack.service import SlackService
from doorlatch_daemon.services.upgrades import UpgradeMonitor
from doorlatch_daemon.services.views import ViewPublisher
from doorlatch_daemon.state.bridge_config import ConfigPublisher, build_bridge_config
from doorlatch_daemon.state.connections import ConnectionRegistry
from doorlatch_daemon.state.history import HistoryStore
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.pins import PinStore
from doorlatch_daemon.state.settings import SettingsStore

READY_TIMEOUT_SECONDS = 30
# Time for the user to answer the keyring's prompt, within an app's timeout for a server that is starting.
SERVER_UNLOCK_TIMEOUT_SECONDS = 20


@asynccontextmanager
async def open_daemon(
    role: DaemonRole, config_file: Path | None = None, attach: Callable[[Daemon], object] | None = None
) -> AsyncIterator[Daemon]:
    """Run a daemon. The caller must hold the daemon lock. `attach` registers a front end before any event occurs."""
    daemon = _create_components(role, config_file)
    diagnostics = Diagnostics(daemon.keys, daemon.notifier, daemon.health_issues)
    diagnostics.start()
    daemon.exit_stack.callback(diagnostics.close)
    if role is DaemonRole.PERSISTENT:
        logging.getLogger(__name__).info(f"Doorlatch {__version__} is starting")
    is_loaded = False
    try:
        _connect_components(daemon)
        _register_bridge_handlers(daemon)
        if attach:
            attach(daemon)
        await daemon.keys.load()
        _load_state(daemon, skip_verification=False)
        _start_services(daemon)
        is_loaded = True
        daemon.settings.emit_changed()
        await daemon.keys.finish_first_run()
        if role is DaemonRole.PERSISTENT:
            await _start_listeners(daemon)
        yield daemon
    except DoorlatchError as error:
        if role is DaemonRole.PERSISTENT:  # it has no stderr if a shim started it; a command prints `error` itself
            logging.getLogger(__name__).info("Doorlatch cannot run", exc_info=error)
        raise
    finally:
        daemon.quitting.set()
        await daemon.bridge.stop()
        await daemon.exit_stack.aclose()
        if is_loaded and role is not DaemonRole.READ_ONLY:
            await daemon.history.sign_checkpoint()


def _create_components(role: DaemonRole, config_file: Path | None) -> Daemon:
    """Nothing is started. Raise SettingsError if settings that apply without confirmation are invalid."""
    is_read_only, quitting = role is DaemonRole.READ_ONLY, asyncio.Event()
    notifier, health_issues, frontends = Notifier(), HealthIssues(), FrontendRegistry()
    bridge = BridgeSupervisor(quitting, is_on_demand=role is not DaemonRole.PERSISTENT)

    keys = KeyStore(notifier, is_read_only)
    settings = SettingsStore(config_file, keys, notifier, health_issues, is_read_only)
    pins = PinStore(keys, is_read_only)
    history = HistoryStore(keys, bridge, notifier, health_issues, quitting, is_read_only)
    connection_registry = ConnectionRegistry()

    confirmations = ConfirmationQueue(notifier)
    approvals = ApprovalService(settings, keys, history, bridge, frontends, notifier, health_issues)
    pin_reviewer = PinReviewer(pins, keys, bridge, confirmations, approvals, connection_registry, notifier)

    def build_config() -> messages.BridgeConfig:
        return build_bridge_config(
            settings,
            keys,
            pins,
            managed_rules=managed_rules.rules,
            managed_error=managed_rules.error_message,
            bearer_tokens=oauth.get_bearer_tokens(),
            http=http_access.listener_config,
        )

    config = ConfigPublisher(build_config)
    managed_rules = ManagedRulesService(config, notifier, health_issues)
    oauth = OAuthService(keys, settings, connection_registry, notifier)
    http_access = HttpAccess(keys, settings, notifier, health_issues)
    settings_reviewer = SettingsReviewer(settings, keys, confirmations, notifier)
    return Daemon(
        role=role,
        quitting=quitting,
        notifier=notifier,
        health_issues=health_issues,
        frontends=frontends,
        bridge=bridge,
        keys=keys,
        settings=settings,
        pins=pins,
        history=history,
        connection_registry=connection_registry,
        config=config,
        approvals=approvals,
        confirmations=confirmations,
        pin_reviewer=pin_reviewer,
        app_setup=AppSetupService(keys, settings, notifier),
        audit_export=AuditExportService(history, keys, settings, notifier, health_issues, quitting),
        consent_scheduler=ConsentScheduler(),
        history_maintenance=HistoryMaintenance(history, keys, settings),
        http_access=http_access,
        managed_rules=managed_rules,
        oauth=oauth,
        policy_checker=PolicyChecker(config, pins, pin_reviewer, bridge, settings_reviewer.has_unaccepted_edit),
        settings_reviewer=settings_reviewer,
        slack=SlackService(settings, keys, approvals, frontends, notifier, health_issues, quitting),
        views=ViewPublisher(settings, keys, approvals, confirmations, connection_registry, health_issues),
    )


def _connect_components(daemon: Daemon) -> None:
    """Connect the stores, the approval components and the bridge to each other."""
    approvals, config, registry = daemon.approvals, daemon.config, daemon.connection_registry
    daemon.notifier.note_recorded.connect(daemon.history.record_note)
    daemon.settings.servers_removed.connect(daemon.pins.remove_servers)
    daemon.history.replaced.connect(approvals.clear_inbox)
    daemon.frontends.unregistered.connect(approvals.on_frontend_unregistered)
    registry.opened.connect(lambda _connection: daemon.keys.retry_if_locked())
    registry.closed.connect(approvals.disconnect)
    daemon.bridge.lost.connect(registry.on_bridge_lost)
    daemon.bridge.lost.connect(approvals.on_bridge_lost)

    if daemon.role is DaemonRole.PERSISTENT:  # must run before the config is published
        daemon.settings.changed.connect(daemon.http_access.update_listener_config)
    for config_input_changed in (
        daemon.settings.changed,
        daemon.settings.stop_changed,
        daemon.keys.secrets_changed,
        daemon.pins.changed,
        daemon.managed_rules.changed,
        daemon.http_access.config_changed,
        daemon.bridge.launched,
    ):
        config_input_changed.connect(config.publish)
    config.published.connect(daemon.bridge.send_notification)
    config.published.connect(approvals.on_config_published)
    config.policy_changed.connect(lambda _snapshot: expire_outdated_requests(approvals, config.get_engine()))

    config.published.connect(lambda _config: daemon.views.schedule_update())
    for view_input_changed in (
        approvals.changed,
        registry.changed,
        daemon.confirmations.changed,
        daemon.health_issues.changed,
        daemon.audit_export.changed,
        daemon.http_access.changed,
        daemon.slack.changed,
    ):
        view_input_changed.connect(daemon.views.schedule_update)

    if daemon.role is not DaemonRole.READ_ONLY:
        daemon.history.listen_for_damage()
        daemon.exit_stack.push_async_callback(daemon.history.close)


def _register_bridge_handlers(daemon: Daemon) -> None:
    daemon.bridge.handlers |= {
        messages.RequestApproval: daemon.approvals.request_approval,
        messages.WithdrawApproval: daemon.approvals.withdraw,
        messages.UnlockKeys: lambda _message: daemon.keys.load(SERVER_UNLOCK_TIMEOUT_SECONDS),
        messages.ReviewDefinitions: daemon.pin_reviewer.review_definitions,
        messages.GetPinnedNames: lambda _message: daemon.pins.list_tool_names(daemon.settings.current.servers),
        messages.ConnectionOpened: daemon.connection_registry.on_connection_opened,
        messages.ConnectionClosed: daemon.connection_registry.on_connection_closed,
        messages.ServerState: daemon.connection_registry.on_server_state,
        messages.HistoryAppended: daemon.history.on_appended,
        messages.HistoryFailed: daemon.history.on_failure,
        messages.HttpState: daemon.http_access.on_http_state,
        messages.RenewSignIn: daemon.oauth.renew_tokens,
    }


def _load_state(daemon: Daemon, skip_verification: bool) -> None:
    """Load the stores with the current keys. This is repeated whenever the keys are replaced."""
    KeyReviewer(daemon.keys, daemon.confirmations, daemon.health_issues).review_keys()
    daemon.settings.load(skip_verification)
    daemon.pins.load(skip_verification)
    daemon.history.load(skip_verification)
    if daemon.role is not DaemonRole.READ_ONLY:
        daemon.approvals.load()


def _start_services(daemon: Daemon) -> None:
    """Start the services for `daemon.role`. Each role has the services of the more limited roles too."""

    def on_keys_replaced(skip_verification: bool) -> None:
        _load_state(daemon, skip_verification)
        daemon.settings.emit_changed()
        create_background_task(daemon.keys.finish_first_run())

    launch_reviewer = LaunchReviewer(daemon.keys, daemon.settings, daemon.confirmations, daemon.notifier)
    upgrades = UpgradeMonitor(daemon.settings, daemon.frontends, daemon.notifier, daemon.quitting)
    _start_common_services(daemon, launch_reviewer)
    _register_commands(daemon, upgrades)
    if daemon.role is not DaemonRole.READ_ONLY:
        _start_writing_services(daemon, launch_reviewer, upgrades)
    if daemon.role is DaemonRole.PERSISTENT:
        _start_persistent_services(daemon, upgrades)
    daemon.managed_rules.load_rules()
    daemon.keys.replaced.connect(on_keys_replaced)


def _start_common_services(daemon: Daemon, launch_reviewer: LaunchReviewer) -> None:
    daemon.bridge.handlers[CheckLaunch] = launch_reviewer.check_launch
    daemon.settings.changed.connect(daemon.settings_reviewer.review_settings)
    daemon.settings.changed.connect(daemon.oauth.remove_orphaned_tokens)
    daemon.settings.changed.connect(launch_reviewer.withdraw_outdated_cards)
    daemon.config.published.connect(daemon.audit_export.update_destinations)
    daemon.history.retention_holds.append(lambda _connection: daemon.managed_rules.get_first_retained_seq())
    daemon.history.retention_holds.append(daemon.audit_export.find_first_unexported)


def _register_commands(daemon: Daemon, upgrades: UpgradeMonitor) -> None:
    oauth, setup_commands = daemon.oauth, SetupCommands(daemon.app_setup, daemon.keys, daemon.notifier)
    daemon.commands |= {
        ProtectApps: setup_commands.protect_apps,
        UndoSetup: setup_commands.undo_setup,
        BeginSignIn: lambda message: oauth.begin_sign_in(message.server),
        FinishSignIn: lambda message: oauth.finish_sign_in(message.server, message.record),
        SignOut: lambda message: oauth.sign_out(message.server),
        Quit: upgrades.on_quit_requested,
    }
    CommandHandlers(daemon)


def _start_writing_services(daemon: Daemon, launch_reviewer: LaunchReviewer, upgrades: UpgradeMonitor) -> None:
    remove_interrupted_writes()
    daemon.settings.changed.connect(launch_reviewer.record_home)
    if locations.is_frozen():
        daemon.app_setup.statuses_changed.connect(upgrades.schedule_uninstaller_update)
        daemon.exit_stack.push_async_callback(upgrades.close)


def _start_persistent_services(daemon: Daemon, upgrades: UpgradeMonitor) -> None:
    from doorlatch_daemon.runtime.file_watcher import FileWatcher  # slow to import

    settings, exit_stack = daemon.settings, daemon.exit_stack
    if settings.uses_default_file:
        exit_stack.callback(FileWatcher([settings.file], daemon.settings_reviewer.review_settings).close)

    monitor = AppConfigMonitor(
        daemon.app_setup, daemon.confirmations, daemon.notifier, daemon.health_issues, daemon.quitting
    )
    daemon.connection_registry.opened.connect(monitor.on_connection_opened)
    # Each unprotected server is reported only once, so a headless daemon must not scan.
    if settings.uses_default_file and daemon.notifier.notified.has_listeners:
        settings.changed.connect(monitor.schedule_scan)
    exit_stack.push_async_callback(monitor.close)

    if locations.is_frozen():
        upgrades.schedule_uninstaller_update()
        upgrades.start_watching()

    daemon.managed_rules.start_watching()
    # A file watcher does not detect a change to the permissions of a parent directory.
    daemon.connection_registry.opened.connect(lambda _connection: daemon.managed_rules.reload_rules())
    exit_stack.callback(daemon.managed_rules.close)

    daemon.config.published.connect(lambda _config: daemon.audit_export.reconcile_exporters())
    daemon.history.appended.connect(daemon.audit_export.wake_exporters)
    exit_stack.push_async_callback(daemon.audit_export.close)

    daemon.views.updated.connect(lambda _view: daemon.slack.reconcile())
    exit_stack.push_async_callback(daemon.slack.close)

    settings.changed.connect(daemon.history_maintenance.on_settings_changed)
    daemon.history.appended.connect(daemon.history_maintenance.on_history_appended)
    exit_stack.push_async_callback(daemon.history_maintenance.close)

    daemon.consent_scheduler.start()
    exit_stack.push_async_callback(daemon.consent_scheduler.close)


async def _start_listeners(daemon: Daemon) -> None:
    daemon.bridge.start()
    try:
        locations.install_shim()
        if daemon.settings.uses_default_file:
            with suppress(OSError):  # it is absent, or owned by another user
                daemon.settings.file.chmod(0o600)
        daemon.exit_stack.callback(listen_for_commands(daemon.commands))
    except OSError as error:
        raise DoorlatchError(
            f"Doorlatch cannot set itself up ({error}). Check the disk's space and permissions."
        ) from error
    try:
        repair_login_item()
    except DoorlatchError as error:
        daemon.notifier.notify_and_record(str(error))
    if not daemon.settings.uses_default_file:
        daemon.notifier.notify_and_record(
            _("Doorlatch was started with the settings in {file}.").format(file=daemon.settings.file)
        )
    if threading.current_thread() is threading.main_thread():
        quit_on_signals(daemon.quitting)
    try:
        await asyncio.wait_for(daemon.bridge.ready.wait(), READY_TIMEOUT_SECONDS)
    except TimeoutError:
        raise DoorlatchError(_("A part of Doorlatch did not start. Install Doorlatch again.")) from None


def quit_on_signals(quitting: asyncio.Event) -> None:
    """asyncio alone loses a signal when a burst of messages from other threads has filled its wake-up socket."""
    if sys.platform == "win32":
        return
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, quitting.set)  # wakes an idle loop, whichever thread gets the signal
        signal.signal(number, lambda *_arguments: loop.call_soon_threadsafe(quitting.set))
    signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)


async def wait_until_idle(daemon: Daemon, idle_seconds: float) -> None:
    """Return when the daemon quits, or has had no connection for `idle_seconds`."""
    last_used = time.monotonic()
    while not daemon.quitting.is_set() and time.monotonic() - last_used < idle_seconds:
        with suppress(TimeoutError):
            await asyncio.wait_for(daemon.quitting.wait(), idle_seconds / 4)
        if daemon.connections:
            last_used = time.monotonic()
