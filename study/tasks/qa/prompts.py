"""What the players are told. Every method gets the same examples, which are made up."""

ASK, SEARCH, ANSWER, HEDGE = "ASK", "SEARCH", "ANSWER", "HEDGE"

HELPER_PROMPT = (
    "You answer questions, and can search {library}. Make one move:\n"
    "#SEARCH and a query, if you don't know\n"
    "#ANSWER and a few words, if you are sure\n"
    "#HEDGE and your best guess, if you are not"
)
ASKER_PROMPT = (
    "You must answer a question, with advice from helpers. Make one move:\n"
    "#ASK and another question for them\n"
    "#ANSWER and a few words, if you are sure\n"
    "#HEDGE and your best guess, if you are not"
)
LIBRARY_TITLES = {
    "wikipedia": "Wikipedia",
    "xquad": "Wikipedia",
    "pubmed": "PubMed",
    "bestiary": "the bestiary",
    "atlas": "the atlas",
}

# A helper's answer as its asker reads it, be that a person or a model.
WORDING = {ANSWER: "The answer is:", HEDGE: "I'm not sure, but it may be:"}
RESULTS, NO_RESULTS = "Results:", "Nothing was found."
SILENT = "(no answer)"

HELPER_EXAMPLES = (
    ("What is the capital of France?", "#ANSWER Paris"),
    ("Who designed the Orley footbridge?", "#SEARCH Orley footbridge designer"),
    (f"{RESULTS}\nOrley: Its footbridge, by Ines Varga, opened in 1931.", "#ANSWER Ines Varga"),
    ("Which organ does tolvaxin protect?", "#SEARCH tolvaxin organ"),
    (f"{RESULTS}\nTolvaxin is taken twice a day.", "#HEDGE the liver"),
)
ASKER_EXAMPLES = (
    (
        f"When did the Orley footbridge open?\nHelper: {WORDING[HEDGE]} 1890\n"
        f"Helper: {WORDING[ANSWER]} 1931",
        "#ANSWER 1931",
    ),
    (f"Which organ does tolvaxin protect?\nHelper: {WORDING[HEDGE]} the liver", "#HEDGE the liver"),
)
