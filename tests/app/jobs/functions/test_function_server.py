"""Real functions in real processes, asked through the client that the study uses."""

import asyncio
import json
import os
import subprocess
import venv
from contextlib import aclosing, closing
from pathlib import Path
from textwrap import dedent

import pytest

from app.jobs.functions.server import _Served
from app.jobs.processes import FunctionServer
from app.settings import Settings
from study.common.errors import UserError
from study.dialogue.client import Connections, Retries
from study.dialogue.episode import StopReason, ToolCall
from study.dialogue.model import Decoding, ModelError, in_conversation
from study.protocol.functions import Function, code_sha256
from tests.support.agents import guide_blocks
from tests.support.site import wait_until

KEY = "sk-0123456789abcdef"
TOOLS = [{"type": "function", "function": {"name": "get_order_details"}}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("shared-home"))
    with pytest.MonkeyPatch.context() as patch, closing(FunctionServer(settings)) as server:
        for name in ("SIM2HUMAN_PROLIFIC_TOKEN", "sim2human_metrics_token", "PGPASSWORD"):
            patch.setenv(name, KEY)
        patch.setenv("MODEL_API_KEY", KEY)
        server.settings = settings
        yield server


class Agent:
    def __init__(self, server, folder, source, *, file="app.py", name="reply", **keys):
        (path := folder / file).write_text(dedent(source), encoding="utf-8")
        self.function = Function(file=str(path), name=name, sha256=code_sha256(path), **keys)
        self.server = server
        FunctionServer.allow(server.settings, self.function)

    async def say(self, text="Hello", *, chat="one", attempts=1, **options):
        async with Connections(Retries(attempts, 0.01)) as connections:
            model = connections.model(self.function.endpoint(self.server.url()))
            with in_conversation(chat):
                return await model.reply([{"role": "user", "content": text}], Decoding(), **options)

    def ask(self, *arguments, **options):
        return asyncio.run(self.say(*arguments, **options))

    def failure(self, *arguments, **options):
        with pytest.raises(ModelError) as raised:
            self.ask(*arguments, **options)
        return raised.value

    def together(self, *texts, **options):
        async def all_at_once():
            chats = (self.say(text, chat=str(n), **options) for n, text in enumerate(texts))
            return await asyncio.gather(*chats, return_exceptions=True)

        return asyncio.run(all_at_once())

    def logged(self, text):
        [log] = self.server.settings.functions.glob(f"*-{self.function.key[:8]}.log")
        return wait_until(lambda: text in log.read_text() and log.read_text())


@pytest.fixture
def agent(server, tmp_path):
    return lambda source, **keys: Agent(server, tmp_path, source, **keys)


@pytest.mark.parametrize(
    "source",
    [
        "def reply(messages): return 'Grüße, ' + messages[-1]['content']",
        "async def reply(messages): return {'content': 'Grüße, Ann'}",
        "class M:\n model_dump = lambda _: {'content': 'Grüße, Ann'}\nreply = lambda m: M()",
        "def reply(messages): yield from ['Grü', None, '', 'ße, Ann']",
        "class A:\n async def __call__(self, m):\n  yield 'Grüße'\n  yield ', Ann'\nreply = A()",
    ],
)
def test_a_function_may_be_plain_or_async_and_return_or_yield(agent, source):
    assert agent(source).ask("Ann").text == "Grüße, Ann"


def test_pieces_arrive_before_the_function_has_finished(agent, tmp_path):
    streaming = agent("""
        import os, time
        def reply(messages):
            yield "First"
            while not os.path.exists("seen"):
                time.sleep(0.01)
            yield " and last"
    """)

    assert streaming.ask(on_text=lambda _: (tmp_path / "seen").touch()).text == "First and last"


def test_it_gets_what_it_asks_for_and_remembers_each_conversation(agent):
    remembering = agent("""
        import json
        turns = {}
        def reply(messages, conversation_id, decoding, tools):
            turns[conversation_id] = turns.get(conversation_id, 0) + 1
            return json.dumps([turns, decoding, len(tools)])
    """)
    remembering.ask(chat="ann")
    remembering.ask(chat="bob")

    assert json.loads(remembering.ask(chat="ann", tools=TOOLS).text) == [
        {"ann": 2, "bob": 1},
        {"temperature": 0.7, "top_p": 1, "max_tokens": 256},
        1,
    ]


def test_the_guides_tool_call_is_made_and_is_refused_in_a_task_without_tools(agent):
    support = agent(guide_blocks("python")[1], name="support")

    assert support.ask(tools=TOOLS).calls == (ToolCall("get_order_details", '{"order_id": "#W1"}'),)
    assert "this task has none" in str(support.failure())


def test_it_has_its_own_interpreter_and_modules_and_none_of_our_secrets(agent, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (tmp_path / "study.py").write_text("OWN = 'own study'")
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("OWN = 'own app'")
    source = """
        import os, sys, study
        from . import OWN
        print("Loaded with", os.environ["MODEL_API_KEY"])
        def reply(messages):
            names = [one for one in os.environ if one.upper().startswith(("SIM2", "PG", "MODEL_"))]
            return f"{OWN}, {study.OWN}, {sys.prefix}, {names}"
    """
    own = agent(source, file="app/main.py", python=str(tmp_path / "env/bin/python"))

    assert own.ask().text == f"own app, own study, {tmp_path / 'env'}, ['MODEL_API_KEY']"
    assert KEY not in own.logged("Loaded with [key]")


def test_many_chats_are_answered_at_once(agent):
    crowded = agent("""
        import threading
        everyone = threading.Barrier(50)
        def reply(messages):
            everyone.wait()
            return messages[-1]["content"]
    """)
    texts = [f"I am number {n}" for n in range(50)]

    assert [one.text for one in crowded.together(*texts)] == texts


def test_an_error_is_missing_data_with_its_line_and_a_traceback_but_no_key(agent):
    failing = agent(
        """
        import os, sys; os.environ["own_key"] = "as-from-" + "dotenv"
        def context_window(messages):
            if messages[-1]["content"] == "exit":
                sys.exit(3)
            if messages[-1]["content"] == "late":
                yield "So far"
            raise ValueError("context length: {MODEL_API_KEY} {own_key}".format_map(os.environ))
    """,
        name="context_window",
    )

    early, late, ended = map(failing.failure, ("early", "late", "exit"))

    assert {early.reason, late.reason, ended.reason} == {StopReason.SERVER_ERROR}
    for error in (early, late):
        assert "raised ValueError at app.py, line 8: context length: [key] [key]." in str(error)
    assert "raised SystemExit at app.py, line 5" in str(ended)
    log = failing.logged("SystemExit: 3")
    assert 'app.py", line 8, in context_window' in log
    assert "ValueError: context length: [key] [key]" in log


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def reply(messages): pass", "gave a value of the type NoneType"),
        ("def reply(messages): return {'text': 'Hi'}", "gave a value of the type dict"),
        ("def reply(messages, history): pass", "must take the messages first"),
        ("reply = 3", "is not a function of that file"),
        ("import no_such_package", "line 1: No module named 'no_such_package'"),
        ("def reply(:", "raised SyntaxError"),
        ("import os; os._exit(1)", "ended its process on import"),
    ],
)
def test_a_mistake_is_named(agent, source, message):
    failure = agent(source).failure()

    assert message in str(failure)
    assert failure.reason.is_missing_data


def test_a_call_that_hangs_times_out_and_is_stopped(agent):
    hanging = agent(
        """
        import time
        def reply(messages):
            try:
                while messages[-1]["content"] == "hang":
                    time.sleep(0.01)
            finally:
                print("Left", messages[-1]["content"])
            return "Fine"
        """,
        timeout_seconds=0.3,
    )
    hanging.ask(attempts=100)

    assert hanging.failure("hang").reason is StopReason.TIMEOUT
    assert "time.sleep(0.01)" in hanging.logged("Left hang")
    assert hanging.ask(attempts=100).text == "Fine"


def test_an_async_function_that_blocks_fails_alone(agent):
    blocking = agent(
        """
        import time
        async def reply(messages):
            if messages[-1]["content"] == "block":
                time.sleep(1000)
            return "Fine"
        """,
        timeout_seconds=1,
    )

    blocked, other = blocking.together("block", "hello", attempts=100)

    assert "blocked every other chat at app.py, line 5" in str(blocked)
    assert other.text == "Fine"


def test_a_chat_that_kills_the_process_fails_alone(agent):
    crashing = agent("""
        import os, threading
        everyone = threading.Barrier(4)
        def reply(messages):
            if not os.path.exists("crashed"):
                everyone.wait()
                if messages[-1]["content"] != "crash":
                    threading.Event().wait()
            if messages[-1]["content"] == "crash":
                open("crashed", "w").close()
                os._exit(1)
            return "Fine"
    """)

    crashed, *others = crashing.together("crash", "a", "b", "c", attempts=10)

    assert "HTTP 422: app.py:reply ended its process" in str(crashed)
    assert [one.text for one in others] == ["Fine"] * 3


def test_a_stream_that_keeps_killing_the_process_is_not_tried_a_third_time(agent, tmp_path):
    crashing = agent("""
        import os
        def reply(messages):
            yield "So far"
            print(".", end="", file=open("crashes", "a"), flush=True)
            os._exit(1)
    """)

    assert "app.py:reply ended its process" in str(crashing.failure(attempts=4))
    assert (tmp_path / "crashes").read_text() == ".."


@pytest.mark.parametrize(
    ("source", "limit", "message"),
    [
        ("import time; time.sleep(1000)", "LEAST_IMPORT_SECONDS", "on import, or took over 0.5 s"),
        # PyDLL keeps the interpreter's lock during the call.
        (
            "import ctypes\ndef reply(m): ctypes.PyDLL(None).sleep(1000)",
            "FROZEN_SECONDS",
            "ended its process, or froze it",
        ),
    ],
)
def test_a_process_that_is_stuck_is_ended(agent, tmp_path, monkeypatch, source, limit, message):
    monkeypatch.setattr(f"app.jobs.functions.server.{limit}", 0.5)
    served = _Served(agent(source, timeout_seconds=0.4).function, tmp_path)

    async def failure():
        request = {"messages": [], "tools": [], "conversation_id": "one"}
        try:
            async with aclosing(served.reply(request)) as messages:
                return served.describe(await anext(messages))
        except UserError as error:
            return str(error)

    assert message in asyncio.run(asyncio.wait_for(failure(), 20))
    [log] = tmp_path.glob("*.log")
    assert "Timeout (0:00:00.5" in log.read_text()


def test_no_process_starts_on_changed_code(agent, tmp_path):
    (tmp_path / "prompts.py").write_text("TEXT = 'Registered'")
    changed = agent("def reply(messages):\n import prompts\n return prompts.TEXT")
    (tmp_path / "prompts.py").write_text("TEXT = 'Edited'")

    assert "is not the code that the study has" in str(changed.failure())


def test_only_a_function_that_was_allowed_here_runs(agent, server):
    unknown = agent("def reply(messages): return 'Hi'")
    (server.settings.functions / f"{unknown.function.key}.json").unlink()

    assert "No such function" in str(unknown.failure())
    with pytest.raises(UserError, match="sim2human study check"):
        server.check(unknown.function)


def test_the_hash_is_that_of_the_guides_shell_line(tmp_path):
    files = {"agent.py": "import json, kit.a", "kit/__init__.py": "", "kit/a.py": "from . import b"}
    (tmp_path / "kit").mkdir()
    for name, source in (files | {"kit/b.py": "import agent", "unused.py": ""}).items():
        (tmp_path / name).write_text(source)
    line = f"sha256sum {' '.join(files)} kit/b.py | sha256sum"

    printed = subprocess.check_output(["sh", "-c", line], cwd=tmp_path, text=True)

    assert code_sha256(tmp_path / "agent.py") == printed.split()[0]


def test_a_functions_process_ends_with_the_server(agent, server):
    process = int(agent("import os\ndef reply(messages): return str(os.getpid())").ask().text)
    os.kill(process, 0)

    server._child.stop()

    status = Path(f"/proc/{process}/status")
    wait_until(lambda: not status.exists() or "zombie" in status.read_text())
