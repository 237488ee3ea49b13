/* Doorlatch consent banner, MIT licence */
(function (config) {
"use strict";
if (window.DoorlatchConsent) return;
const offered = config.categories;
const gpc = config.respect_gpc && navigator.globalPrivacyControl === true;
const mayGrant = (category) => offered.includes(category) && !(gpc && category === "marketing");
const attempt = (action) => {
try {
return action();
} catch {
}
};
function readChoice() {
const stored = attempt(() => document.cookie.split("; ").find((pair) => pair.startsWith(config.cookie + "=")));
const [id, revision, list = ""] = (stored || "").slice(config.cookie.length + 1).split(":");
return revision === config.revision ? { id, granted: list.split("+") } : null;
}
let choice = readChoice();
const allowed = (category) => category === "necessary" || (mayGrant(category) && !!choice?.granted.includes(category));
const choices = () => Object.fromEntries(offered.map((category) => [category, allowed(category)]));
function decide(granted) {
const earlier = offered.filter(allowed);
const bytes = crypto.getRandomValues(new Uint8Array(16));
const id = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
choice = { id, granted: granted.filter(mayGrant) };
const flags = `; Path=/; SameSite=Lax; Max-Age=${config.remember_days * 86400}`;
const secure = location.protocol === "https:" ? "; Secure" : "";
attempt(() => (document.cookie = `${config.cookie}=${id}:${config.revision}:${choice.granted.join("+")}${flags}${secure}`));
if (config.records && !window.__doorlatchScan) send({ id, version: config.version, choices: choices() });
close();
settle(earlier);
}
function settle(earlier) {
signal("update");
forgetRefused();
release();
window.dispatchEvent(new CustomEvent("doorlatch:consent", { detail: choices() }));
if (!earlier.every(allowed)) {
addEventListener("pagehide", forgetRefused);
location.reload();
}
}
function forgetRefused() {
const labels = location.hostname.split(".");
const domains = ["", ...labels.map((_, start) => "; Domain=" + labels.slice(start).join("."))];
const covers = (pattern, key) => (pattern.endsWith("*") ? key.startsWith(pattern.slice(0, -1)) : key === pattern);
for (const [category, kind, pattern] of config.trackers) {
const isWanted = (key) =>
key.startsWith("doorlatch_consent") ||
config.trackers.some((other) => allowed(other[0]) && other[1] === kind && other[2].length >= pattern.length && covers(other[2], key));
const doomed = (keys) => keys.filter((key) => covers(pattern, key) && !isWanted(key));
if (allowed(category)) continue;
attempt(() => {
if (kind === "cookie") {
for (const name of doomed(document.cookie.split("; ").map((pair) => pair.split("=")[0]))) {
const secure = name.startsWith("__") && isSecureContext ? "; Secure" : "";
for (const domain of domains) document.cookie = `${name}=; Path=/; Max-Age=0${domain}${secure}`;
}
} else if (kind === "indexed_db") {
indexedDB.databases().then((all) => doomed(all.map((one) => one.name)).forEach((name) => indexedDB.deleteDatabase(name)));
} else if (kind !== "host") {
const storage = kind === "local_storage" ? localStorage : sessionStorage;
doomed(Object.keys(storage)).forEach((key) => storage.removeItem(key));
}
});
}
}
const outbox = () => attempt(() => JSON.parse(localStorage[config.cookie])) || [];
const keep = (records) =>
attempt(() => (records.length ? (localStorage[config.cookie] = JSON.stringify(records.slice(-20))) : delete localStorage[config.cookie]));
function send(record) {
const others = () => outbox().filter((other) => other.id !== record.id);
keep([...others(), record]);
const options = { method: "POST", body: JSON.stringify(record), keepalive: true, credentials: "omit", referrerPolicy: "origin" };
fetch(config.records, options).then(
(response) => response.status < 429 && keep(others()),
() => {},
);
}
function gtag() {
(window.dataLayer = window.dataLayer || []).push(arguments);
}
function signal(command) {
const state = (category) => (command === "update" && allowed(category) ? "granted" : "denied");
if (!config.consent_mode) return;
gtag("consent", command, {
ad_storage: state("marketing"),
ad_user_data: state("marketing"),
ad_personalization: state("marketing"),
analytics_storage: state("analytics"),
functionality_storage: state("preferences"),
personalization_storage: state("preferences"),
security_storage: "granted",
});
}
const released = new WeakSet();
let queue = Promise.resolve();
function release() {
if (document.readyState === "loading") return;
for (const held of document.querySelectorAll('script[type="text/plain" i][data-category], iframe[data-category][data-src]')) {
const isAllowed = () => held.dataset.category.trim().toLowerCase().split(/[\s,]+/).every(allowed);
if (released.has(held) || !isAllowed()) continue;
released.add(held);
if (held.tagName === "IFRAME") held.src = held.dataset.src;
else queue = queue.then(() => isAllowed() && run(held)).catch(() => {});
}
}
function run(held) {
const script = document.createElement("script");
for (const { name, value } of held.attributes) if (name !== "type") script.setAttribute(name, value);
if (held.dataset.type) script.type = held.dataset.type;
if (held.dataset.src) script.src = held.dataset.src;
script.nonce = held.nonce;
script.text = held.text;
return new Promise((done) => {
script.onload = script.onerror = done;
held.replaceWith(script);
if (!script.src || !script.isConnected || ["async", "nomodule"].some((name) => held.hasAttribute(name))) done();
});
}
let root, language, words, returnFocusTo;
function make(tag, attributes, ...children) {
const element = document.createElement(tag);
for (const [name, value] of Object.entries(attributes)) if (value !== false) element.setAttribute(name, value);
element.append(...children.filter(Boolean));
return element;
}
function button(action, onclick) {
return Object.assign(make("button", { type: "button", "data-action": action }, words[action]), { onclick });
}
const link = (href, text) => href && make("a", { href }, text);
function categoryRow(category, expanded) {
const ticked = category === "necessary" || (choice ? allowed(category) : mayGrant(category) && config.preselected.includes(category));
const box = make("input", { type: "checkbox", name: category, checked: ticked, disabled: !mayGrant(category), "aria-describedby": category });
const entry = (name, facts, url) =>
make("li", {}, make("b", {}, name), ["", ...facts.filter(Boolean)].join(" \u00b7 "), " ", link(url, words.privacy));
const entries = [
...config.services.filter((row) => row[0] === category).map((row) => entry(row[1], row.slice(2, 4), row[4])),
...config.trackers.filter((row) => row[0] === category).map((row) => entry(row[2], row.slice(3))),
];
return make(
"div",
{ class: "category" },
make("label", {}, box, words[category]),
make("p", { id: category }, words[category + "_purpose"]),
entries.length && make("details", { open: expanded === category }, make("summary", {}, words.details), make("ul", {}, ...entries)),
);
}
function draw(detailed, expanded) {
const ticked = () => offered.filter((category) => root.querySelector(`[name=${category}]`).checked);
const dialog = make(
"div",
{ role: "dialog", class: config.layout, tabindex: -1, "aria-labelledby": "title", "aria-describedby": "body" },
make(
"div",
{ class: "content" },
make("h2", { id: "title" }, words.title),
make("p", { id: "body" }, words.body),
!detailed && offered.length && make("p", {}, words.purposes, " ", offered.map((category) => words[category]).join(", ")),
gpc && offered.includes("marketing") && make("p", { role: "note" }, words.gpc),
...(detailed ? ["necessary", ...offered].map((category) => categoryRow(category, expanded)) : []),
make("p", { class: "links" }, link(config.privacy_url, words.privacy), link(config.opt_out_url, words.opt_out)),
),
make(
"div",
{ class: "buttons" },
(detailed || config.reject_on_first_layer) && button("reject", () => decide([])),
button("accept", () => decide(offered)),
detailed ? button("save", () => decide(ticked())) : button("settings", () => show()),
choice && button("close", close),
),
);
dialog.addEventListener("keydown", (event) => event.key === "Escape" && (choice ? close() : draw(false).focus()));
root.replaceChildren(dialog);
return dialog;
}
function show(expanded) {
if (!root) return addEventListener("DOMContentLoaded", () => show(expanded));
returnFocusTo = document.activeElement;
draw(true, expanded).focus();
root.querySelector("details[open]")?.parentElement.scrollIntoView({ block: "nearest" });
}
function close() {
const hadFocus = root.activeElement;
root.replaceChildren(config.reopen === "button" ? button("reopen", () => show()) : "");
if (hadFocus) (returnFocusTo?.matches("body, #doorlatch-consent") === false ? returnFocusTo : root.firstElementChild)?.focus();
}
function start() {
const base = (code) => code.toLowerCase().split("-")[0];
const fitting = (code) =>
config.languages.find((own) => own.toLowerCase() === code.toLowerCase()) || config.languages.find((own) => base(own) === base(code));
language = [document.documentElement.lang, ...navigator.languages].map(fitting).find(Boolean) || config.languages[0];
words = config.texts[language];
const dir = /^(ar|he|fa|ur)\b/.test(language) ? "rtl" : "ltr";
const host = make("div", { id: "doorlatch-consent", lang: language, dir });
root = host.attachShadow({ mode: "open" });
const sheet = new CSSStyleSheet();
const colors = Object.entries(config.colors).map(([name, color]) => `--${name}:${color}`);
sheet.replaceSync(`${config.styles}:host{${colors.join(";")}}`);
root.adoptedStyleSheets = [sheet];
document.body.prepend(host);
if (choice) close();
else draw(false);
release();
new MutationObserver(() => {
if (!host.isConnected) document.body?.prepend(host);
release();
}).observe(document.documentElement, { childList: true, subtree: true });
document.addEventListener("click", (event) => {
if (!event.target.closest?.("[data-consent-open]")) return;
event.preventDefault();
show();
});
document.addEventListener("visibilitychange", () => {
const earlier = offered.filter(allowed), latest = readChoice();
if (!latest || latest.id === choice?.id) return;
choice = latest;
close();
settle(earlier);
});
}
window.DoorlatchConsent = {
site: config.site,
environment: config.environment,
version: config.version,
allowed,
choices,
show,
id: () => choice?.id ?? null,
withdraw: () => decide([]),
};
signal("default");
if (choice) signal("update");
if (config.records) outbox().forEach(send);
if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
else start();
})({"layout":"box","colors":{"background":"#ffffff","text":"#1c2430","button":"#1f4fa3","button_text":"#ffffff"},"languages":["en"],"texts":{"en":{"title":"Your cookie choices","body":"This site needs a few cookies to work. With your permission, we and our partners also use cookies and similar tools for the purposes below. The site works if you refuse, and you can change your mind at any time.","purposes":"Purposes:","accept":"Accept all","reject":"Reject all","settings":"Choose and see partners","save":"Save my choices","close":"Close","reopen":"Cookie choices","details":"What is used, and by whom","privacy":"Privacy policy","opt_out":"Do Not Sell or Share My Personal Information","gpc":"Your browser sent a Global Privacy Control signal, so marketing stays off.","necessary":"Necessary","necessary_purpose":"Keeps the site working and secure, and remembers this choice. Always on.","preferences":"Preferences","preferences_purpose":"Remembers settings such as your language.","analytics":"Analytics","analytics_purpose":"Counts visits and shows how the site is used.","marketing":"Marketing","marketing_purpose":"Follows visits across sites to choose and measure adverts."}},"categories":["preferences","analytics","marketing"],"preselected":[],"reject_on_first_layer":true,"reopen":"button","respect_gpc":true,"consent_mode":true,"remember_days":182,"privacy_url":null,"opt_out_url":null,"site":"site_0d2201e909e92ea7","environment":"production","version":1,"revision":"dd7b9380","cookie":"doorlatch_consent","records":null,"services":[],"trackers":[["necessary","cookie","doorlatch_consent",null,"Remembers your cookie choices.","182 days"]],"styles":":host { all: initial !important; }* { box-sizing: border-box; }[role=dialog], [data-action=reopen] {position: fixed; z-index: 2147483647; font: 15px/1.45 system-ui, sans-serif;background: var(--background); color: var(--text); box-shadow: 0 2px 18px #0005;}[role=dialog] {display: flex; flex-direction: column; gap: 12px; padding: 20px; outline: 0;max-height: calc(100% - 32px); border: 1px solid #8886; overflow-wrap: anywhere;}.box, .center { width: min(520px, 100% - 32px); border-radius: 12px; }.box { bottom: 16px; inset-inline-start: 16px; }.center { top: 50%; left: 50%; transform: translate(-50%, -50%); }.bar { inset: auto 0 0; padding-inline: max(20px, 50% - 440px); }.content { overflow: auto; padding: 4px; margin: -4px; }h2 { margin: 0; font-size: 18px; }p { margin: 8px 0 0; white-space: pre-line; }a { color: inherit; }.links { display: flex; flex-wrap: wrap; gap: 4px 16px; }.links:empty { display: none; }.category { margin-top: 10px; padding-top: 10px; border-top: 1px solid #8886; }.category p, details { margin: 2px 0; margin-inline-start: 32px; font-size: 14px; }label { display: flex; align-items: center; gap: 8px; font-weight: 600; }input { width: 24px; height: 24px; margin: 0; accent-color: var(--button); }summary, button, label { cursor: pointer; }ul { margin: 4px 0; padding-inline-start: 18px; }.buttons { display: grid; grid-template-columns: 1fr 1fr; grid-auto-rows: 1fr; gap: 8px; }.buttons > :last-child:nth-child(odd) { grid-column: span 2; }button {min-height: 44px; padding: 8px 14px; border: 2px solid var(--button); border-radius: 8px;font: inherit; font-weight: 600; background: none; color: inherit;}[data-action=accept], [data-action=reject] { background: var(--button); color: var(--button_text); }[data-action=reopen] { bottom: 12px; inset-inline-start: 12px; min-height: 36px; padding: 4px 12px; font-size: 13px; }button:focus-visible, a:focus-visible, input:focus-visible, summary:focus-visible { outline: 2px solid var(--text); outline-offset: 2px; }@media print { [role=dialog], button { display: none; } }"});
