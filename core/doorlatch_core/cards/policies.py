"""The display name of each policy."""

from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import Policy

POLICY_NAMES: dict[Policy, str] = {
    "approve-writes": _("Ask before changes"),
    "approve": _("Ask every time"),
    "read-only": _("Only reading"),
    "allow": _("Allow everything"),
    "log-only": _("Allow, and flag it"),
    "block": _("Switched off"),
    "hidden": _("Hidden"),
    "sql-read-only": _("Only reading SQL"),
    "sql-approve-writes": _("Ask before SQL changes"),
}
