class Says:
    """A player that makes these moves in order, and keeps what it was shown."""

    ends_chats = False

    def __init__(self, *moves):
        self.moves, self.asked = list(moves), []

    async def speak(self, messages, seed):
        self.asked.append(messages)
        return self.moves.pop(0)

    @property
    def heard(self):
        return [messages[-1]["content"] for messages in self.asked]
