"""Whatever a person types or a page holds is read or refused, and never crashes."""

from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st

from doorlatch_consent import network
from doorlatch_consent.hosts import parse_site_address
from doorlatch_consent.markup import TolerantHtmlParser
from doorlatch_consent.scans.redaction import REDACTED, ValueRedactor
from doorlatch_core.base.errors import DoorlatchError

PIECES = "http:// shop.localhost . : / [ ] ::1 % @ ? # xn-- é 。 * 0x7f 99999 = & ; <a <![ &# > \u202e".split()
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=10).map("".join)


@given(texts)
def test_a_sites_address_reads_back_as_itself(typed):
    with suppress(DoorlatchError):
        address = parse_site_address(typed)
        assert parse_site_address(address.url) == address


@given(texts, st.from_regex(r"[A-Z][A-Za-z0-9+/=]{1,12}", fullmatch=True))
def test_an_address_loses_a_value_and_keeps_the_rest(rest, value):
    values = ValueRedactor()
    values.add_values([value])
    if link := network.resolve_link("http://shop.localhost/", f"/x/{value}/x?{rest}"):
        redacted = values.redact_url(str(link))
        assert f"/{value}/" not in redacted and redacted.startswith(f"http://shop.localhost/x/{REDACTED}/x")


@given(texts)
@example("&#" + "9" * 5000 + ";<p>")
@example("<![x]>")
def test_broken_markup_keeps_what_came_before_it(broken):
    parser, tags = TolerantHtmlParser(), []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.parse_text(f"<meta>{broken}")
    assert tags[0] == "meta"
