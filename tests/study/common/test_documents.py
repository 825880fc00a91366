import pytest

from study.common.documents import parse_toml, read_text, validate
from study.common.errors import UserError
from study.simulators.members import Panel

TEXT = 'name = "Zoë’s trial"\nsteps = 3\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reads_unicode_as_any_editor_saves_it(path, encoding, newline):
    path.write_text(TEXT, encoding=encoding, newline=newline)

    assert parse_toml(read_text(path), source="") == {"name": "Zoë’s trial", "steps": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [(TEXT.encode("cp1252"), "with the encoding UTF-8"), (b"#" * 1_000_001, "limit of 1 MB")],
    ids=["code page", "too large"],
)
def test_a_file_that_would_need_a_guess_is_refused(path, content, message):
    path.write_bytes(content)

    with pytest.raises(UserError, match=message):
        read_text(path)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("name = “trial”", "Retype the left double quotation mark"),
        ("steps =\u00a03", "Retype the no-break space"),
        ("name = trial", "Check the quotes"),
    ],
)
def test_a_syntax_error_gives_its_line_and_remedy(line, remedy):
    with pytest.raises(UserError, match=rf"file\.toml .*line 2.*{remedy}"):
        parse_toml(f"seed = 1\n{line}\n", source="file.toml")


COSTLY = {
    "dotted key": ("a." * 2000 + "a = 1", "line 2 has a key of over 16 parts"),
    "quoted key": ('"=" . ' * 2000 + "a = 1", "line 2 has a key of over 16 parts"),
    "table header": ("[" + "a." * 2000 + "a]", "line 2 has a key of over 16 parts"),
    "inline tables": ("a = " + "{a.a.a = " * 200 + "1" + "}" * 200, "line 2 is nested too deep"),
    "hexadecimal": ("a = 0x" + "f" * 5000, "line 2 has a key or a number too long"),
    "many tables": ("".join(f"[t{n}.a.a.a]\n" for n in range(13_000)), "50,000 keys and values"),
}


@pytest.mark.parametrize("form", COSTLY)
def test_a_small_file_that_would_cost_much_to_parse_is_refused_at_a_stated_limit(form):
    text, message = COSTLY[form]

    with pytest.raises(UserError, match=message):
        parse_toml(f"seed = 1\n{text}\n", source="file.toml")


def test_what_is_within_quotes_or_a_comment_counts_towards_no_limit():
    prose = "a." * 30 + "[{" * 30 + "9" * 500
    text = (
        f'a = "\\"{prose}" # {prose}\nb = """\\"""\n"{prose}""""\n'
        f"c = '{prose}\\'\nd = '''\n'{prose}'''\ne = [{'1.5, ' * 30}]\n"
    )

    assert parse_toml(text, source="") == {
        **{"a": f'"{prose}', "b": f'"""\n"{prose}"', "c": f"{prose}\\"},
        **{"d": f"'{prose}", "e": [1.5] * 30},
    }


def refusal(**endpoint):
    endpoint = {"url": "http://127.0.0.1:1/v1", "model": "m"} | endpoint
    member = {"endpoint": endpoint, "name": "a", "family": "f", "use": "held-out"}
    with pytest.raises(UserError) as error:
        validate(Panel, {"simulators": [member]}, source="panel.toml")
    return str(error.value)


def test_one_fault_is_reported_once():
    assert refusal(dialet="openai") == (
        "panel.toml needs correcting:\n"
        "  simulators[1].endpoint.dialet: unknown key. Did you mean 'dialect'?"
    )


def test_true_is_not_read_as_a_number():
    assert "endpoint.timeout_seconds: this must be a number" in refusal(timeout_seconds=True)


@pytest.mark.parametrize(
    "endpoint",
    [
        {"api_key": "sk-secret"},
        {"api_key_env": "sk-secret"},
        {"api_key_env": "sk-secret" + "0" * 150},
        {"url": "http://me:sk-secret@127.0.0.1/v1"},
        {"url": "http://127.0.0.1/v1?key=sk-secret"},
    ],
)
def test_a_pasted_key_is_refused_and_not_quoted(endpoint):
    assert "sk-secret" not in refusal(**endpoint)
