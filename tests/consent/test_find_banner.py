"""Which of a page's controls are taken for another vendor's banner, in a real browser."""

import pytest

from doorlatch_consent.browser.launcher import launch_browser
from doorlatch_consent.scans.browser_crawler import _FIND_BANNER
from tests.support.consent_workspace import BROWSER, needs_browser

pytestmark = [needs_browser, pytest.mark.anyio]

# One call a case, for speed. Timers run in order, so ours comes after the script's click.
PRESS_BOTH = f"""async (markup) => {{
  document.body.innerHTML = markup;
  const pressed = {{}};
  for (const action of ["accept", "reject"]) {{
    document.onclick = (event) => {{ event.preventDefault(); pressed[action] = event.target.textContent }};
    const seen = ({_FIND_BANNER})(action);
    if (seen) pressed[action] = seen["can_" + action];
    await new Promise((done) => setTimeout(done));
  }}
  return pressed;
}}"""
TEXT = "<p>We use cookies for analytics and advertising.</p>"
ACCEPT, REJECT = "<button>Accept all</button>", "<button>Reject all</button>"
BOTH = {"accept": "Accept all", "reject": "Reject all"}
NO_REFUSAL = {"accept": "Accept all", "reject": False}
LABELS = {
    "accept": "Accept|Accept all cookies|I agree|OK|Allow all|Got it!|Accept non-essential cookies|"
    "Accept essential and analytics|Alle akzeptieren|J'accepte|Acceptez|Aceptar todas|Accetta tutto|Accepteer alles",
    "reject": "Decline|No, thanks|Reject non-essential|Only necessary|Necessary cookies only|Strictly necessary only|"
    "Accept necessary|Use essential cookies|Alle ablehnen|Nur notwendige Cookies|Nur Essenzielles|"
    "Notwendige akzeptieren|Tout refuser|Continuer sans accepter|Accepter uniquement les cookies nécessaires|"
    "Rechazar|Aceptar solo las necesarias|Sólo necesarias|Rifiuta|Accetta solo i necessari|Alles weigeren|"
    "Alleen noodzakelijke cookies|Accepteer noodzakelijke cookies",
    None: "Acceptable Use Policy|Agreement|Declined payments|Necessary cookies|Essential|Strictly necessary cookies|"
    "Why we use necessary cookies|Notwendige Cookies|Cookies nécessaires|Necesarias|Necessari|Noodzakelijk",
}


@pytest.fixture(scope="module")
async def page():
    async with launch_browser(BROWSER) as browser:
        yield await browser.new_page()


def render_footer(*labels, tag="footer"):
    links = " ".join(f'<a href="https://shop.example/legal">{label}</a>' for label in ("Privacy policy", *labels))
    return f"<{tag}>{links} (c) 2027 Example Trading Ltd</{tag}>"


@pytest.mark.parametrize("meaning", LABELS)
async def test_what_a_label_means(page, meaning):
    meant = {}
    for label in LABELS[meaning].split("|"):
        pressed = await page.evaluate(PRESS_BOTH, f"<div>{TEXT}<button>{label}</button></div>")
        meant[label] = next((action for action in pressed if pressed[action]), None)
    assert meant == dict.fromkeys(meant, meaning)


PAGES = {
    "a footer alone": (render_footer("Acceptable Use Policy", "Accept payments", "Decline codes"), {}),
    "an unmarked footer alone": (render_footer("Accept payments", tag="div"), {}),
    "a footer first": (
        f"{render_footer('Acceptable Use Policy', 'Decline codes')}<div>{TEXT}{ACCEPT}{REJECT}</div>",
        BOTH,
    ),
    "a category": (f"<div>{TEXT}<button>Necessary cookies</button>{ACCEPT}</div>", NO_REFUSAL),
    "a link before the button": (f'<div>{TEXT}<a href="#how">Accept or not?</a>{ACCEPT}{REJECT}</div>', BOTH),
    "a refusal of something else": (
        f"<div><div>Tracking of your parcel is on offer. <button>No thanks</button></div><h1>Shop</h1>"
        f"<div>{TEXT}{ACCEPT}</div></div>",
        NO_REFUSAL,
    ),
    "an invitation in the same wrapper": (
        f"<div><main><button>Accept</button><button>Decline</button></main><div>{TEXT}{ACCEPT}</div></div>",
        NO_REFUSAL,
    ),
    "links for buttons": (f'<div>{TEXT}<a href="?yes">Accept all</a> <a href="?no">Reject all</a></div>', BOTH),
    "a refusal in the text": (
        f'<div><p>We use cookies, unless you <a href="?no">Reject all</a></p>{ACCEPT}</div>',
        BOTH,
    ),
    "a refusal above the text": (f"<div>{REJECT}<div>{TEXT}{ACCEPT}</div></div>", BOTH),
    "a dialog with parts": (
        f'<div style="position: fixed"><h1>Hello</h1>{REJECT}<div>{TEXT}<footer>{ACCEPT}</footer></div></div>',
        BOTH,
    ),
    "the topic only in a link": (
        f'<div>By going on you agree to our <a href="/c">cookie policy</a>. {ACCEPT}{REJECT}</div>',
        BOTH,
    ),
}


@pytest.mark.parametrize("case", PAGES)
async def test_both_buttons_come_from_the_banner(page, case):
    markup, expected = PAGES[case]
    assert await page.evaluate(PRESS_BOTH, markup) == expected
