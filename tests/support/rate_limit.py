"""Gives the model stand-in a limit by the minute, and a bill."""

import copy
import re
import threading
import time

from tests.support.model_stand_in import Status, Text

NO_CREDIT = Status(429, message="You exceeded your current quota.", name="insufficient_quota")


class RateLimit:
    """So many requests in each `minute`, and then 429 with no Retry-After.

    As at OpenAI, a refused request counts towards the limit too.
    """

    def __init__(self, stand_in, requests, minute):
        self.refused, self.accepted, lock, take, times = 0, 0, threading.Lock(), stand_in.take, []

        def limited(request):
            with lock:
                now = time.monotonic()
                times[:] = [*(at for at in times if at > now - minute), now]
                if len(times) > requests:
                    self.refused += 1
                    return Status(429, message="Rate limit reached for requests per min.")
                self.accepted += 1
            return take(request)

        stand_in.take = limited


def bill(stand_in):
    """Return a dict that fills with [prompt, reply] words by model, as the stand-in counts them."""
    words, lock, take = {}, threading.Lock(), stand_in.take

    def billed(request):
        if isinstance(answer := take(request), Text):
            texts = [one["content"] for one in request.body["messages"]]
            with lock:
                own = words.setdefault(request.body["model"], [0, 0])
                own[0] += sum(len(re.findall(r"\s*\S+|\s+", text)) for text in texts)
                own[1] += len(answer.text.split())
        return answer

    stand_in.take = billed
    return words


def priced(protocol, input_price, output_price, **settings):
    """Return a protocol's data with these prices, and any other settings, on every endpoint."""
    data = copy.deepcopy(protocol)
    for one in (*data["arms"], *data["panel"]["simulators"]):
        one["endpoint"] |= {"input_price": input_price, "output_price": output_price, **settings}
    return data
