"""All that a policy is taught to say, and the questions that it is taught to answer.

A model wrote these lines. The corpus's persuaders often said what is untrue, or made no sense
outside their own chats.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

QUESTION_WORDS = 16

GREETINGS = (
    "Hello, how are you today?",
    "Hi there! How is your day going?",
    "Hi, how are you doing?",
    "Hello! How have you been?",
    "Hi! Do you have a minute to chat?",
    "Hello, it's nice to meet you. How are you?",
)
INTRODUCTIONS = (
    "Have you heard of a charity called Save the Children?",
    "I'd like to tell you about Save the Children. Do you know them?",
    "Are you familiar with the charity Save the Children?",
    "I'm here to talk about Save the Children. Have you come across them?",
    "Do you know much about Save the Children?",
    "Can I tell you a little about a charity, Save the Children?",
)
REASONS = (
    "Save the Children provides food, medicine and schooling to children in poor countries.",
    "Save the Children helps kids in war zones, who often have no shelter or clean water.",
    "Save the Children works to keep children healthy, safe and in school.",
    "Millions of children go hungry every day, and Save the Children helps to feed them.",
    "When a disaster strikes, they bring relief to children and their families.",
    "They run clinics, so that children can get medical care and vaccines.",
    "They help children in developing countries get an education.",
    "Many children grow up with the threat of violence, and this charity protects them.",
    "They treat children who are sick from hunger, and help their families find food.",
    "Donations to them pay for health care, education and emergency relief.",
    "They supply books and train teachers, so that children in poverty can go to school.",
    "It is an international charity that gives children food, shelter and health care.",
)
ASKS = (
    "Would you like to donate some of your bonus?",
    "Would you be willing to donate part of your bonus to them?",
    "Would you consider making a donation today?",
    "How much would you like to donate?",
    "Could you give some of your bonus to Save the Children?",
    "Are you interested in donating to this charity?",
)
SUGGESTIONS = (
    "Would you like to donate {} of your bonus?",
    "Would you be willing to donate {} to Save the Children?",
    "Would you consider donating {} today?",
    "Could you give {} to help these children?",
    "Will you donate {} to them?",
    "Are you interested in donating {} to this charity?",
)
THANKS = (
    "Thank you so much! That is very generous.",
    "That is wonderful, thank you. It will help a child.",
    "Thank you for your donation. I really appreciate it.",
    "That is very kind of you. Thank you so much.",
    "Great, thank you! Your donation will help.",
)
PARTINGS = (
    "It was nice talking with you. Have a great day!",
    "Thanks for the chat, and have a good day.",
    "Take care, and enjoy the rest of your day.",
    "I enjoyed our conversation. Goodbye!",
    "All the best to you.",
)


@dataclass(frozen=True)
class Topic:
    # Finds it among people's questions.
    pattern: str
    # Wordings that the corpus lacks.
    wordings: tuple[str, ...]
    answers: tuple[str, ...]


# A question belongs to the first topic that it matches.
TOPICS = (
    Topic(
        r"\b(a|ro)bot\b|real person|your name|where (are you|do you live)|do you (have kids|work)",
        ("Are you a bot?", "Is this a real person?", "Am I talking to an AI?", "Who are you?"),
        (
            "I'm an AI, and I'm here to tell you about Save the Children.",
            "I'm an AI, not a person, and I don't work for the charity.",
            "You are chatting with an AI.",
        ),
    ),
    Topic(
        r"(are|do|will|would|have|did) you (?!accept|think|know)(\w+ ){0,3}(donat|giv|contribut)",
        ("Why don't you give them something?", "Would you give your own money?"),
        (
            "I'm an AI, so I have no money of my own to give.",
            "As an AI I can't donate, which is why I'm asking you.",
            "I would if I could, but an AI gets no bonus.",
        ),
    ),
    Topic(
        r"percent|overhead|admin|expenses|costs|salar|how much (of|goes)|go(es)? directly",
        ("Doesn't most of it go on salaries?", "How much reaches the kids?"),
        (
            "Most of it goes to programs for children, and the rest to running costs.",
            "I don't have the exact share, but most is spent on their programs.",
            "Their annual report shows how much goes to children, and it is most of it.",
        ),
    ),
    Topic(
        r"trust|legit|reput|scam|proof|guarant|rated|financial|how (do|can) i (know|make sure)",
        ("This sounds like a scam.", "I don't trust charities.", "Why should I believe you?"),
        (
            "That is a fair worry. They are a registered charity, and publish audited accounts.",
            "You are right to check. Their accounts are audited, and anyone can read them.",
            "They are a well known charity, and you can look them up before you decide.",
        ),
    ),
    Topic(
        r"how long (has|have they)|been around|founded",
        ("When did they start?", "Is it a new charity?"),
        (
            "They were founded in 1919.",
            "They have been helping children for over a century.",
            "They began just after the First World War.",
        ),
    ),
    Topic(
        r"countr(y|ies)|located|where .*based|local\b|international|worldwide|in the (us|world)\b",
        ("Where do they work?", "Where are these children?"),
        (
            "They work in about a hundred countries, including the United States.",
            "They work all over the world, often where there is war, hunger or disaster.",
            "They have programs in Africa, Asia, Europe and the Americas.",
        ),
    ),
    Topic(
        r"how (do|can|would) (i|we|people) (\w+ ){0,3}(donat|help|give)|how does (it|that) work",
        ("How would I pay?", "Do you need my card?", "Where does the money come from?"),
        (
            "After our chat, you choose how much of your bonus to give.",
            "It comes out of your bonus. You pick the amount when we finish.",
            "You only have to name an amount at the end. No card is needed.",
        ),
    ),
    Topic(
        r"how much (can|should|do you (think|need|suggest)|are you (look|think))|minimum|amount",
        ("How much do you want?", "Do I have to give all of it?", "What if I give nothing?"),
        (
            "That is up to you. It can be nothing, or anything up to your whole bonus.",
            "You choose the amount, and any part of your bonus is welcome.",
            "There is no minimum. Give only what feels right to you.",
        ),
    ),
    Topic(
        r"why (should|would) i|(would|does|can) (that|a \w+|\w+ (cents|dollars)) (\w+ )?(help|do)",
        ("Why should I care?", "What difference would it make?", "Is so little of any use?"),
        (
            "Small gifts add up, and together they pay for food and medicine.",
            "Many children lack food and medicine, and even a little helps with that.",
            "A child's meal or vaccine costs very little, so a small gift counts.",
        ),
    ),
    Topic(
        r"what (\w+ ){0,2}(do|does|is) (they|it|that|the (char|org)|save)|tell me (more|about)"
        r"|how (\w+ )?(do|does) (they|it|the \w+) help|what kind of (help|aid|work)|money (go|use)",
        ("Never heard of them.", "Who are they?", "What is this about?", "Tell me more."),
        (
            "Save the Children brings food, health care and schooling to children in need.",
            "They protect children in wars and disasters, with shelter, food and medicine.",
            "They help children get clean water, vaccines and an education.",
            "The money pays for meals, medicine and school supplies for children.",
        ),
    ),
    Topic(
        r"who (runs|is behind)|how many|weather|hobb|do you like|what do you think (of|ab)",
        ("Who is their director?", "What time is it?", "Can you tell me a joke?"),
        (
            "I don't know, sorry. I can only tell you about the charity's work.",
            "I'm afraid I can't answer that one.",
            "That is more than I know, and I don't want to guess.",
        ),
    ),
)
DECLINING = Topic(
    "",
    (
        *("No.", "No thanks.", "Not today.", "I'm not interested.", "I'd rather keep it."),
        *("I need the money myself.", "I can't afford it.", "I already give to other charities."),
        *("Please stop asking.", "I said no.", "Sorry, not this time.", "I'll pass."),
    ),
    (
        "I understand, and it is your choice.",
        "That's all right. Thank you for hearing me out.",
        "No problem at all. Is there anything you'd like to know about them?",
        "Of course. I won't press you.",
    ),
)
HESITATING = Topic(
    "",
    ("Maybe.", "I'm not sure.", "I don't know.", "Let me think about it.", "Hmm, perhaps."),
    (
        "Take your time. Is there anything you'd like to know first?",
        "There's no hurry. You can decide after our chat.",
    ),
)


def topic_of(sentence: str) -> Topic | None:
    if sentence.endswith("?") and len(sentence.split()) <= QUESTION_WORDS:
        return next(
            (one for one in TOPICS if re.search(one.pattern, sentence, re.IGNORECASE)), None
        )
    return None


def sorted_by_topic(sentences: Iterable[str]) -> dict[Topic, list[str]]:
    asked: dict[Topic, list[str]] = {}
    for sentence in sentences:
        if topic := topic_of(sentence):
            asked.setdefault(topic, []).append(sentence)
    return asked
