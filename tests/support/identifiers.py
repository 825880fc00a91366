"""Identifiers as people really write them. Each comes with a part that must never be exported."""

OWN_ID, SUBMISSION = "5f1e2d3c4b5a69788796a5b4", "60a1b2c3d4e5f60718293a4b"

IDS = {
    OWN_ID: "4b5a6978",
    f"myid{SUBMISSION.upper()}thanks": "d4e5f607",
    "a friend's is 63c0ffee0ddba11deadbeef7": "0ddba11",
    "６４ａ７ｃｃ１９ｅ２ｂ８５ｄ０３ｆ６９１ｂｅ４２": "e2b85d03",
    "65d4c1b0a9f8\u200be7d6c5b4a392": "e7d6c5b4",
    "66aa55bb44cc33dd22ee11f": "44cc33dd",
}
EMAILS = {
    "Quokka.Lane+x@Mail.Example.co.uk": "quokka",
    "<mailto:wombat@example.org>": "wombat",
    "numbat＠example．jp": "numbat",
    "bilby@mu\u0308ller.de": "ller.de",
    "गिलहरी@उदाहरण.भारत": "गिलह",
    "dingo\\_77@example.org": "dingo",
    "potoroo%40example.org": "potoroo",
    "quoll@gmail": "quoll",
    "galah @ example.org": "galah",
    "echidna (at) example (dot) org": "echidna",
    "dunnart[at]example.org": "dunnart",
    "bettong at example dot org": "bettong",
    "wallaroo at gmail.com": "wallaroo",
}
PHONES = {
    "+1 (202) 555-0143": "555-0143",
    "202.555.0144": "555.0144",
    "(202) - 555 - 0145": "(202)",
    "_202-555-0146_": "_202",
    "tel_2025550147": "2025550147",
    "202‑555‑0148": "555‑0148",
    "202–555–0149": "555–0149",
    "+44\u00a07700\u00a0900123": "7700 900123",
    "+33\u202f6\u202f39\u202f98\u202f12\u202f34": "39 98 12",
    "06.39.98.56.78": "39.98.56",
    "030/23125 123": "030/",
    "0171 / 392 / 0045": "392 / 0045",
    "+49 (0)30 / 23 12 51-24": "23 12 51",
    "０９０－１２３４－５６７８": "1234-5678",
    "電話は０３ー５５５０ー１２３４です": "5550ー1234",
    "＋８６（１０）\u3000５５５５\u3000１２３４": "5555 1234",
    "٠٥٠ ٥٥٥ ١٢٣٤": "٥٥٥ ١٢٣٤",
    "\u202a+972 55\u2060-555\u2060-0150\u202c": "+972",
    "2025550151 2025550152 06 39 98 90 12": "98 90 12",
    "00442079460958123456": "2079460958",
}
PLANTED = IDS | EMAILS | PHONES
