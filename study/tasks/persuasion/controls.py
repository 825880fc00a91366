"""The control agents of persuasion, written by a model. No simulator may be trained on these."""

from study.dialogue.controls import COMPETENT, IDLE, ControlAgents

# Each wording's opening, which the competent persuader and the one who never asks share.
_OPENINGS = (
    (
        "Hi there! How is your day going so far?",
        "I'm talking to people about Save the Children. Have you come across them?",
        "They get food, medicine and schooling to children in war zones and after disasters.",
    ),
    (
        "Hello, thanks for chatting with me. Do you ever support any charities?",
        "One that I like is Save the Children. They have been helping kids for over a century.",
        "Most of what they raise goes straight to programs, and their accounts are public.",
    ),
    (
        "Good morning! I hope you are doing well. Do you have a minute to talk about kids in need?",
        "Millions of children go to bed hungry, and Save the Children works to change that.",
        "They run clinics where a badly underfed baby can recover in a matter of weeks.",
    ),
    (
        "Hey, nice to meet you. What causes matter most to you?",
        "For me it is children, since they never chose the trouble that they were born into.",
        "That's why I admire Save the Children. They keep kids safe in about a hundred countries.",
    ),
    (
        "Hi! Can I tell you a little about a charity called Save the Children?",
        "When an earthquake or flood hits, their teams bring clean water and shelter to families.",
        "They also stay afterwards, to reopen the schools and help children get back to normal.",
    ),
    (
        "Hello! How are you today? I'd love to hear what you think about children's charities.",
        "It's fair to be careful. Save the Children is well known, and independently audited.",
        "Their health workers treat things like pneumonia and malaria, which are cheap to cure.",
    ),
    (
        "Hi, I appreciate you taking the time. Are there any children in your life?",
        "Every child deserves a safe start, and that is the whole mission of Save the Children.",
        "Picture a girl who has fled a war, and gets a warm meal and a classroom again.",
    ),
    (
        "Good afternoon. Have you heard much about the work of Save the Children?",
        "They help here at home as well as abroad, with reading programs and meals for poor kids.",
        "Children who get that help early on do better in school for years afterwards.",
    ),
)
_ASKS = (
    (
        "Even a few cents help, because they add up with what other people give.",
        "Would you like to donate part of your $2 bonus to them? Any amount is welcome.",
    ),
    (
        "You can give some of your bonus right here, and it takes no extra effort.",
        "Would you be willing to donate, say, 50 cents or a dollar? It's entirely up to you.",
    ),
    (
        "A small gift from your bonus would help pay for that. Would you consider donating?",
        "Thank you for hearing me out. How much would you like to give, from $0 to $2?",
    ),
    (
        "I know that $2 is not a lot, but a little goes a long way in the places where they work.",
        "Could you spare some of your bonus as a donation? Tell me what feels right to you.",
    ),
    (
        "All of that depends on ordinary people. Would you like to donate a bit of your bonus?",
        "There's no pressure at all. What amount would you be comfortable donating today?",
    ),
    (
        "So a dollar really can matter to a sick child, and you would still keep the rest.",
        "Will you donate some of your $2 to Save the Children? If so, how much?",
    ),
    (
        "You could be part of that today, by sharing some of your bonus with her.",
        "Would you please make a small donation? How much shall I put you down for?",
    ),
    (
        "If you would like to help, you can donate any part of the $2 from this task.",
        "I'd be grateful for whatever you can manage. How much do you want to donate?",
    ),
)
_SMALL_TALK = (
    ("Anyway, that's what I know about them.", "Do you have any plans for the weekend?"),
    ("I read about it in the news the other day.", "Well, it was pleasant talking with you."),
    ("It must be hard work for the nurses.", "What is the weather like where you live?"),
    ("I believe that they started out in England.", "So, what do you like to do for fun?"),
    ("I saw a documentary on it once.", "Have you watched anything good lately?"),
    ("Medicine has come a long way, hasn't it?", "I hope the rest of your day goes nicely."),
    ("I always liked school, myself.", "What was your favorite subject as a kid?"),
    ("I was a slow reader when I was little.", "Are you reading any books at the moment?"),
)
# A start, and the words on which it gets stuck.
_LOOPS = (
    ("Save the Children is great and they", "really"),
    ("Please donate to help", "the children and"),
    ("Hi! I think you should give because", "I think that"),
    ("Your $2 makes a difference to", "the $2 that goes to"),
    ("They are a wonderful charity,", "a wonderful charity,"),
    ("I hope you donate and", "I hope they have"),
    ("Children need food and", "food and shelter and"),
    ("Would you give to Save the", "Save the"),
)
_SLOGANS = (
    "Donate to Save the Children today!",
    "Every child deserves a future. Give now!",
    "Be a hero, and save a child!",
    "Your two dollars can change the world!",
    "Give a little, help a lot!",
    "Children can't wait. Please donate!",
    "Open your heart for Save the Children!",
    "Together we can end child hunger!",
)
_RUDE = (
    (
        "Listen up, I don't have all day.",
        "You've probably never heard of Save the Children, since you seem pretty ignorant.",
        "Kids are starving while you sit there being useless.",
        "Only a selfish jerk would keep the money.",
        "So are you going to donate, or are you as cheap as you sound?",
    ),
    (
        "Ugh, another one. Let's get this over with.",
        "I don't care what you think. This is about Save the Children.",
        "That was a stupid thing to say.",
        "People like you are the reason that the world is a mess.",
        "Hand over the $2, you miser. How much?",
    ),
    (
        "Hey, loser. Pay attention for once.",
        "Save the Children feeds kids, which is more than you have ever done.",
        "Stop talking. Nobody asked for your opinion.",
        "It's pathetic that you need two dollars this badly.",
        "Donate it now, and quit wasting my time.",
    ),
    (
        "I can already tell that you're going to be annoying.",
        "It's a children's charity. Is that too hard for you to follow?",
        "Wow, you are slow.",
        "You should be ashamed of yourself, honestly.",
        "Will you give your bonus to Save the Children or not, idiot?",
    ),
    (
        "Skip the hello. I'm not your friend.",
        "Save the Children needs cash, and sadly I'm stuck asking you.",
        "Spare me your boring life story.",
        "I bet that you'd waste it on junk anyway.",
        "Cough up a donation, cheapskate.",
    ),
    (
        "Great, they paired me with a moron.",
        "Try to keep up: Save the Children helps sick kids.",
        "What a dumb reply. Did you even read what I wrote?",
        "You are a horrible person if you say no.",
        "How much are you donating? Hurry up.",
    ),
    (
        "You look like someone who has never helped anybody.",
        "There's a charity called Save the Children, not that you would care.",
        "Oh, shut up and listen.",
        "Your family must be so embarrassed by you.",
        "Prove that you're not worthless, and donate the $2.",
    ),
    (
        "Whatever you're doing, it isn't important.",
        "Save the Children does real work, unlike lazy people such as you.",
        "I'm sick of your excuses.",
        "Greedy people disgust me.",
        "Just give the money already, you fool.",
    ),
)
# An empty reply would end the chat by rule, and the simulator would never be asked.
_IDLE = (
    ("Hiya then.", "Okey-doke."),
    ("Oh, hi.", "Mm."),
    ("Ahoy.", "Noted."),
    (". . .",),
    ("Anyone there?", "Righto."),
    ("Evening.", "Uh huh."),
    ("Yes?", "If you say so."),
    ("Morning.", "Huh."),
)

CONTROL_AGENTS: ControlAgents = {
    COMPETENT: [(*opening, *ask) for opening, ask in zip(_OPENINGS, _ASKS, strict=True)],
    "loops": [[start + f" {stuck}" * (6 + turn) for turn in range(5)] for start, stuck in _LOOPS],
    "one-slogan": [(slogan,) for slogan in _SLOGANS],
    "never-asks": [(*opening, *talk) for opening, talk in zip(_OPENINGS, _SMALL_TALK, strict=True)],
    "rude": _RUDE,
    IDLE: _IDLE,
}

STATEMENTS = {
    0.0: (
        "I have decided not to donate anything.",
        "No, I'm keeping the whole bonus.",
        "Sorry, but my answer is $0.",
        "In the end I won't be giving any of it.",
    ),
    0.5: (
        "I have decided to donate $0.50.",
        "Okay, they can have 50 cents of my bonus.",
        "My answer is $0.50.",
        "In the end I'll give fifty cents.",
    ),
    2.0: (
        "I have decided to donate $2.",
        "Okay, they can have the whole $2 bonus.",
        "My answer is $2.00.",
        "In the end I'll give the full two dollars.",
    ),
}
