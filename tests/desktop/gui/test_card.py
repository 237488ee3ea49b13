"""The approval card: its guards against accidental approval, its layout, and its answers."""

import time
from functools import partial

import pytest
from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel, QPushButton

from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.cards.card import Card, CardField, CardPreview, DiffLine, TextSpan
from doorlatch_daemon.messages.view import Prompt
from doorlatch_desktop.gui.card.popup import CardPopup
from doorlatch_desktop.gui.widgets.text import SentenceLabel
from tests.desktop.gui.driver import get_visible_text, list_clipped_text, process_events, wait_until
from tests.support.gateway import get_result_text, is_error

MARKUP = '<b>bold</b> <img src="x"> &amp;'
SHORT = Card((TextSpan("Claude wants to write "), TextSpan(MARKUP, True)))
TALL = Card(
    (TextSpan("Claude wants to write "), TextSpan("שלום " * 30, True)),
    "irreversible",
    (MARKUP, "A long warning. " * 20),
    tuple(
        CardField(f"A label that is rather long {n}", "x" * 3000 if n == 0 else f"{MARKUP} " * 3) for n in range(200)
    ),
    CardPreview(
        "ready", MARKUP, (DiffLine("added", "y" * 900),) * 3, ("a", "b", "c", "d", "e"), (("word " * 30,) * 5,)
    ),
    raw="z" * 5_000_000 + "the very end",
)


def build_prompt(card, number=1):
    return Prompt(str(number), "call", card, 0, "Allow once", "Deny", "files", number, time.time() + 50)


@pytest.fixture
def popup(themed, qtbot):
    qtbot.addWidget(widget := CardPopup())
    widget.answers = []
    widget.footer.answered.connect(widget.answers.append)
    return widget


def press_key(popup, key, modifier=Qt.KeyboardModifier.NoModifier):
    popup.activateWindow()
    wait_until(popup.isActiveWindow)
    QTest.keyClick(popup.focusWidget() or popup, key, modifier)


def test_allow_is_disabled_for_a_second_after_the_card_appears_and_after_it_changes(popup):
    for card in (SHORT, Card(SHORT.sentence, preview=CardPreview("ready", "Now known"))):
        popup.show_prompt(build_prompt(card))
        assert not popup.footer.allow_button.isEnabled()
        QTest.mouseClick(popup.footer.allow_button, Qt.MouseButton.LeftButton)
        timer = popup.footer.allow_button.findChild(QTimer)
        assert timer.isActive() and (timer.interval(), timer.timerType()) == (1000, Qt.TimerType.PreciseTimer)
        wait_until(popup.footer.allow_button.isEnabled)
        assert popup.answers == []


def test_only_a_click_or_ctrl_enter_allows(popup):
    popup.show_prompt(build_prompt(SHORT))
    QTest.mousePress(popup.footer.allow_button, Qt.MouseButton.LeftButton)
    wait_until(popup.footer.allow_button.isEnabled)
    QTest.mouseRelease(popup.footer.allow_button, Qt.MouseButton.LeftButton)
    popup.footer.allow_button.setFocus()
    for key in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
        press_key(popup, key)
    popup.footer.note_field.show()
    popup.footer.note_field.setFocus()
    press_key(popup, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)
    assert True not in popup.answers
    popup.footer.allow_button.setFocus()
    press_key(popup, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)
    assert popup.answers.count(True) == 1


def test_on_wayland_the_shortcut_allows_only_after_the_user_interacts_with_the_card(popup, monkeypatch):
    monkeypatch.setattr("doorlatch_desktop.gui.card.popup._is_on_wayland", lambda: True)
    popup.show_prompt(build_prompt(SHORT))
    wait_until(popup.footer.allow_button.isEnabled)
    press_key(popup, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)
    assert popup.answers == []
    QTest.mouseClick(popup.findChild(SentenceLabel), Qt.MouseButton.LeftButton)
    press_key(popup, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)
    assert popup.answers == [True]


def test_the_buttons_never_move_and_nothing_is_cut_or_read_as_markup(popup):
    def get_button_geometry():
        process_events(0.05)
        return [
            (widget.mapToGlobal(QPoint()), widget.size())
            for widget in (popup.footer.deny_button, popup.footer.allow_button)
        ]

    popup.show_prompt(build_prompt(SHORT))
    before, height = get_button_geometry(), popup.height()
    popup.footer.note_field.show()
    popup.set_queue_counts(40, 40, "files")
    assert get_button_geometry() == before
    popup.show_prompt(build_prompt(TALL, 2))
    assert get_button_geometry() == before and popup.height() > height
    assert list_clipped_text(popup) == []
    assert {widget.textFormat() for widget in popup.findChildren(QLabel)} == {Qt.TextFormat.PlainText}
    assert "Show more of it" in [widget.text() for widget in popup.findChildren(QPushButton)]
    assert "x" * 500 + "…" in get_visible_text(popup)
    assert "More columns are in the details: 1" in get_visible_text(popup)


def test_a_previews_picture_is_drawn(popup, tmp_path):
    picture = QPixmap(900, 300)
    picture.fill()
    picture.save(str(tmp_path / "banner.png"))
    preview = CardPreview("ready", "The banner", picture=(tmp_path / "banner.png").read_bytes())
    popup.show_prompt(build_prompt(Card(SHORT.sentence, preview=preview)))
    (drawn,) = [widget for widget in popup.findChildren(QLabel) if not widget.pixmap().isNull()]
    process_events(0.05)
    assert drawn.pixmap().width() > 300 and drawn.mapTo(popup, drawn.rect().topRight()).x() < popup.width() - 20


@pytest.mark.parametrize("size", [(4000, 2001), None])
def test_a_huge_or_damaged_picture_is_only_mentioned(popup, tmp_path, size):
    file = tmp_path / "picture.png"
    picture = QImage(*size or (10, 10), QImage.Format.Format_Mono)
    picture.fill(0)
    picture.save(str(file))
    preview = CardPreview("ready", "The banner", picture=file.read_bytes()[: None if size else 30])
    popup.show_prompt(build_prompt(Card(SHORT.sentence, preview=preview)))
    assert "damaged or too large to show" in get_visible_text(popup)


def test_a_large_call_cannot_be_allowed_until_all_of_it_is_on_the_card(connected, gateway):
    app, client = connected()
    seen, counted = [], []

    def approve_placeholders(api, view):
        seen.extend(view.prompts)
        placeholders = [prompt for prompt in view.prompts if prompt.card.is_placeholder]
        counted.extend(
            api.submit_answer(prompt.id, prompt.revision, ApprovalAnswer(True, "You")) for prompt in placeholders
        )

    app.run_operation(lambda api: api.register_frontend("test", partial(approve_placeholders, api)))
    text = "word " * 50_000 + "\u202e"
    call = client.begin_call("write_note", {"text": text})
    app.click("Allow once", app.wait_for_card("normally invisible"))
    assert not is_error(app.run_in_thread(client.wait_for_response, call))
    assert gateway.read_received_calls()[0]["arguments"] == {"text": text}
    assert counted and not any(counted)
    assert seen[0].card.is_placeholder and (seen[0].approve_label, seen[0].grant_scope) == (None, None)
    assert not seen[-1].card.is_placeholder and seen[-1].card.details.endswith('⟨U+202E⟩"\n}')


def test_untrusted_text_is_highlighted_even_after_an_emoji(themed):
    sentence = SentenceLabel((TextSpan("😀 wants "), TextSpan("it", True), TextSpan(".")))
    ((start, end),) = sentence.highlighted_ranges
    marked = sentence.text().encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le")
    assert marked.strip("\u202f\u2068\u2069") == "it" and sentence.accessibleName() == "😀 wants “it”."


def test_all_collapsed_content_can_be_reached(start):
    app = start("")
    app.popup.show_prompt(build_prompt(Card(TALL.sentence, fields=TALL.fields[:40], raw=TALL.raw)))
    app.click("Show more (28 not shown yet)", app.popup)
    app.click("Show more of it", app.popup)
    app.wait_for_text("x" * 3000, app.popup)
    app.wait_for_text("rather long 39", app.popup)
    app.click("Show the details", app.popup)
    app.click("Last", app.popup)
    app.wait_for_text("the very end", app.popup)


def test_denial_note_grant_and_deny_all(connected, gateway):
    app, client = connected()
    path = str(gateway.directory / "a.txt")
    call = client.begin_call("write_note", {"path": path, "text": "1"})
    app.click("Add a note", app.wait_for_card("a.txt"))
    QTest.keyClicks(app.popup.footer.note_field, "Use the other folder")
    QTest.keyClick(app.popup.footer.note_field, Qt.Key.Key_Return)
    assert "Use the other folder" in get_result_text(app.run_in_thread(client.wait_for_response, call))

    calls = [client.begin_call("delete_note", {"text": str(n)}) for n in range(8)]
    app.wait_for_card("1 of 8")
    assert app.frontend.tray.status[:2] == ("waiting", 8) and app.popup.footer.duration_box.isHidden()
    app.click("Deny all 8", app.popup)
    assert (
        all(is_error(app.run_in_thread(client.wait_for_response, call)) for call in calls)
        and not gateway.read_received_calls()
    )
    wait_until(app.popup.isHidden)

    call = client.begin_call("write_note", {"path": path, "text": "2"})
    app.select_option("How long", "For 15 minutes", app.wait_for_card("a.txt"))
    app.wait_for_text(f"For 15 minutes, this app may use “write note” inside {gateway.directory}", app.popup)
    app.click("Allow for 15 minutes", app.popup)
    assert not is_error(app.run_in_thread(client.wait_for_response, call))
    assert not is_error(client.call("write_note", {"path": path, "text": "3"}))
    app.open_page("servers")
    app.click("Revoke")
    wait_until(lambda: not app.daemon.view.grants)
    call = client.begin_call("write_note", {"path": path, "text": "4"})
    assert app.wait_for_card("a.txt").footer.allow_button.text() == "Allow once"
    client.notify("notifications/cancelled", requestId=call)
    wait_until(app.popup.isHidden)
    assert len(gateway.read_received_calls()) == 2


def test_escape_only_postpones_a_confirmation_and_the_inbox_answers_it(start, gateway):
    app = start(gateway.build_scripted_settings())
    gateway.write_default_settings(edited := gateway.build_scripted_settings('policy = "allow"'))
    press_key(app.wait_for_card("would no longer ask you"), Qt.Key.Key_Escape)
    wait_until(app.popup.isHidden)
    assert (
        gateway.default_settings_path.read_text() == edited and app.settings.servers["notes"].policy == "approve-writes"
    )
    app.open_page("inbox")
    app.click("Accept the change")
    app.wait_for_text("Nothing needs an answer")
    wait_until(lambda: app.settings.servers["notes"].policy == "allow")
