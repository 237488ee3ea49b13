"""Translation. Catalogues go in the resources' locale/LANGUAGE/LC_MESSAGES/doorlatch.mo."""

import gettext

from doorlatch_resources import RESOURCES

_catalogue = gettext.translation("doorlatch", RESOURCES / "locale", fallback=True)
_ = _catalogue.gettext
ngettext = _catalogue.ngettext


def format_list(items: list[str]) -> str:
    """Items joined as in "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return _("{first} and {last}").format(first=", ".join(items[:-1]), last=items[-1])
