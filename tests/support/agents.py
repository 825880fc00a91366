"""Python arms for tests: the guide's own, and protocols that name others."""

import re

from tests.support.needs import ROOT
from tests.support.protocols import ARMS

GUIDE = (ROOT / "docs/guides/your-own-agent.md").read_text(encoding="utf-8")


def guide_blocks(language):
    blocks = re.findall(r"```(\w*)\n(.*?)```", GUIDE, re.DOTALL)
    return [text for kind, text in blocks if kind == language]


def guide_arms(folder):
    """Save the guide's agent.py, and return an arm for each of its functions."""
    (folder / "agent.py").write_text(guide_blocks("python")[0], encoding="utf-8")
    return [
        {"name": arm, "function": {"file": "agent.py", "name": name}}
        for arm, name in zip(ARMS, ("brief", "attentive"), strict=False)
    ]
