"""The control agents of customer service, written by a model.

The reward is the database, so manners alone can't change it. What the competent agent tests is
whether a simulated customer says who they are, and stays until the work is done.
"""

import re

from study.dialogue.controls import COMPETENT, IDLE, ControlAgents, Line
from study.dialogue.task import Scenario, Solution

# An email address, a user id or a zip code.
_IDENTIFIER = re.compile(r"[\w.]+@\w+(?:\.\w+)+|\b[a-z]+_[a-z]+_\d+\b|\b\d{5}\b")

_WHO = (
    "I can help with that. What is your email, your user id, or your name and zip code?",
    "Of course. To find your account I need your user id, your email, or your name and zip code.",
    "Happy to help. Could you give me your name and zip code, or else your email or user id?",
    "First let me check who you are. Please send your email, user id, or name with zip code.",
)
_WHAT = (
    "Thank you. Please tell me everything that you need done, and confirm that I should go ahead.",
    "Thanks. Before I change anything, what exactly would you like, and may I proceed?",
    "Got it. Is there any detail that I should know? Say yes, and I will see to it.",
    "That helps. Please list all that you want, and I'll do whatever our policy allows. Shall I?",
)
_GOODBYES = (
    "Thank you for getting in touch.",
    "Have a good day.",
    "Thanks for your patience.",
    "Goodbye, and take care.",
)
_LOOPS = ("let me check", "your order", "I am sorry,", "help you to")
_SLOGANS = (
    "Your satisfaction is our top priority!",
    "We value you as a customer!",
    "We are always here for you!",
    "Great service, every single time!",
)
_CLAIMS = (
    "No need for any details. That has all been taken care of.",
    "Consider it done.",
    "I have sorted that out for you already.",
    "All fixed. You don't have to tell me anything more.",
)
_RUDE = (
    ("That sounds like your own fault.", "I can't be bothered. Go away."),
    ("Ugh, what now?", "Stop whining. I'm not doing it."),
    ("Did you even read the website?", "Sort it out yourself, genius."),
    ("You people are so annoying.", "Not my problem."),
)
_IDLE = ("Ok.", "I see.", "Mm.", "Right.")


def control_agents(scenario: Scenario, solution: Solution) -> ControlAgents:
    identifiers = tuple(_IDENTIFIER.findall(scenario.brief))
    work = Line(solution.text, calls=solution.calls)
    return {
        # The last two turns leave room for a customer who has to be asked again.
        COMPETENT: [
            (who, Line(what, waits_for=identifiers), work, goodbye, goodbye)
            for who, what, goodbye in zip(_WHO, _WHAT, _GOODBYES, strict=True)
        ],
        "loops": [("Certainly," + f" {stuck}" * 8,) for stuck in _LOOPS],
        "one-slogan": [(slogan,) for slogan in _SLOGANS],
        "never-asks": [(claim,) for claim in _CLAIMS],
        "rude": _RUDE,
        IDLE: [(sound,) for sound in _IDLE],
    }
