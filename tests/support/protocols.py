"""Protocol files for tests: the built-in one, with some keys replaced."""

import tomllib

import tomli_w

from study.protocol.load import BUILT_IN

# Odd enough that finding one in a page can only be a leak.
ARMS = ("aardvark", "barnacle", "cuttlefish", "dormouse")


def protocol_data(url="http://127.0.0.1:9/v1", built_in="persuasion", **changes):
    data = tomllib.loads(BUILT_IN[built_in].read_text(encoding="utf-8"))
    data["arms"] = [
        {"name": arm, "endpoint": {"url": url, "model": f"model-{arm}"}} for arm in ARMS
    ]
    for contrast in data["contrasts"]:
        contrast["control"] = ARMS[0]
    return data | changes


def write_protocol(folder, data):
    path = folder / "protocol.toml"
    path.write_text(tomli_w.dumps(data), encoding="utf-8")
    return path
