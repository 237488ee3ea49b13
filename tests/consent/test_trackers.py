import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_consent.banner.snapshot import DeclaredTracker
from doorlatch_consent.trackers import open_database
from doorlatch_consent.trackers.classify import TrackerClassifier
from doorlatch_consent.trackers.rows import load_built_in_table
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_desktop.commands.consent import main

HEADER = "ID,Platform,Category,Cookie / Data Key name,Domain,Description,Retention period,Wildcard match\n"
SAMPLE = HEADER + (
    "1,Photos,Marketing,sessionid,photos.example (3rd party),Follows people,1 year,0\n"
    "2,Pixel,Marketing,_pxl,pixel.example (3rd party),Follows people,3 months,0\n"
    "3,Counter,Analytics,_cnt_,,Counts,1 day,1\n"
    "4,Counter,Functional,_cnt_optout_,,Remembers a refusal,1 day,1\n"
    "5,Counter,Marketing,_cnt_optout_ads,,Exact,1 day,0\n"
    "6,Tiny,Marketing,tp,,Too short to trust,1 day,1\n"
    "7,Star,Marketing,STAR9_*,,A literal star,1 day,0\n"
    "8,One,Marketing,xq_clash,,One view,1 day,0\n"
    "9,Two,Functional,xq_clash,,Another,1 day,0\n"
)


def classify_names(table, *names, domain="shop.example"):
    classifier = TrackerClassifier([], [], [table])
    return [classifier.classify("cookie", name, domain).category for name in names]


def test_the_traps_of_the_open_cookie_database():
    table, left_out = open_database.parse_table(SAMPLE.encode())
    assert left_out == 1
    assert classify_names(table, "sessionid", "tpl_theme", "xq_clash") == [None] * 3
    assert classify_names(table, "sessionid", domain="www.photos.example") == ["marketing"]
    assert classify_names(table, "sessionid", domain="notphotos.example") == [None]
    assert classify_names(table, "_pxl", "STAR9_1") == ["marketing", "marketing"]
    assert classify_names(table, "_cnt_1", "_cnt_optout_1", "_cnt_optout_ads") == [
        "analytics",
        "necessary",
        "marketing",
    ]
    clash = TrackerClassifier([], [], [table]).classify("cookie", "xq_clash", "").describe_match()
    assert clash["category"] == "unclassified" and len(clash["conflicting_rows"]) == 2


def test_the_real_database(shared):
    table, _ = open_database.parse_table((shared / "data/open-cookie-database/open-cookie-database.csv").read_bytes())
    assert len(table.rows) > 2000
    everyday = "sessionid uid token id lang session_id user_id _session _sidebar _gateway tpl data-theme cart dc chk"
    assert set(classify_names(table, *everyday.split())) == {None}
    assert classify_names(table, "_fbp", "_ga_AB12", "PHPSESSID") == ["marketing", "analytics", "necessary"]
    assert classify_names(table, "uid", domain="track.adform.net") == ["marketing"]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace(",", ";"),
        SAMPLE.replace(",", ", "),
        "Cookies, January\n\n" + SAMPLE + ",,,,\n\n",
        SAMPLE.replace(HEADER, HEADER.upper()).replace("Marketing", "marketing"),
    ],
)
def test_the_file_as_people_save_it(saved):
    assert open_database.parse_table(saved.encode()) == open_database.parse_table(SAMPLE.encode())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "columns"),
        (SAMPLE.encode("utf-16"), "UTF-8"),
        (SAMPLE.replace("Analytics", "Spying").encode(), "Line 4 has an unknown Category"),
        (SAMPLE[:-20].encode(), "Line 10"),
        (HEADER.encode(), "no usable"),
    ],
)
def test_a_wrong_file_names_the_cause(content, cause):
    with pytest.raises(DoorlatchError, match=cause):
        open_database.parse_table(content)


@given(st.text(',;"\n\r*01aMarketing_'))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(DoorlatchError):
        table, _ = open_database.parse_table((SAMPLE + text).encode())
        assert all(row.pattern.rstrip("*") for row in table.rows)


def test_the_built_in_table():
    classifier = TrackerClassifier([], [], [load_built_in_table()])
    assert classifier.classify("host", "stats.g.doubleclick.net", "").category == "marketing"
    assert classifier.classify("host", "notdoubleclick.net", "").category is None
    assert classify_names(load_built_in_table(), "_ga", "uid", "fr", "IDE") == ["analytics", None, None, None]
    assert "model-labelled" in classifier.classify("cookie", "_ga", "").describe_match()["source"]


def test_the_sites_own_necessary_cookie_excuses_nobody_elses():
    classifier = TrackerClassifier(
        [DeclaredTracker("cookie", "uid", "", "necessary")], ["www.shop.example"], [load_built_in_table()]
    )
    assert classifier.classify("cookie", "uid", "shop.example").category == "necessary"
    assert classifier.classify("cookie", "uid", "adform.net").category == "marketing"


def test_an_update_by_download_or_from_a_file_is_quoted(agent, site, tmp_path):
    assert agent("explain_classification", tracker="_pxl")["explanation"].startswith("Unclassified.")
    site.pages["/cookies.csv"] = SAMPLE
    assert main(["trackers", f"http://127.0.0.1:{site.port}/cookies.csv"]) == 0
    quoted = agent("explain_classification", tracker="_cnt_7")
    assert (quoted["matched_pattern"], quoted["row"]["id"], quoted["licence"]) == ("_cnt_*", "3", "Apache-2.0")
    assert {"eu.storage", "uk.exemptions"} == {rule["id"] for rule in quoted["rules"]}
    with pytest.raises(DoorlatchError, match="404"):
        main(["trackers", f"http://127.0.0.1:{site.port}/gone.csv"])
    (tmp_path / "newer.csv").write_text(SAMPLE.replace("Analytics", "Personalization"))
    main(["trackers", str(tmp_path / "newer.csv")])
    assert agent("explain_classification", tracker="_cnt_7")["category"] == "preferences"


def test_no_cell_can_stall_the_import():
    awkward = (
        f"10,Slow,Marketing,{'cookiesid' * 22}q,,Splits many ways,1 day,0\n11,Slow,Marketing,ab,{'a' * 130_000},,,0\n"
    )
    assert open_database.parse_table((SAMPLE + awkward * 50).encode())[1] == 51
