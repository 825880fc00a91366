"""Markdown as HTML: a model's replies, and the researcher's own pages.

A reply is rendered again for every few words that arrive, which is why it has a parser in Rust.
The parser only reports what it finds. Every tag is written here, and all else is escaped text.
"""

import re
from html import escape
from typing import Any

import pyromark
from markdown_it import MarkdownIt
from markupsafe import Markup

from study.dialogue.model import storable

# A reply that passes any of these is shown as it was written.
MAX_CHARACTERS, MAX_PARTS, MAX_DEPTH = 50_000, 20_000, 20

_SCROLLS = 'class="sideways" tabindex="0" role="group"'
_TABLE, _END_TABLE = f'<div {_SCROLLS} aria-label="Table" dir="auto"><table>', "</table></div>"
_TAGS = {
    "Paragraph": ("\n<p>", "</p>"),
    # A real heading would join the page's outline.
    "Heading": ('\n<p class="heading">', "</p>"),
    "BlockQuote": ('\n<blockquote dir="auto">', "</blockquote>"),
    "CodeBlock": (f'\n<pre {_SCROLLS} aria-label="Code" dir="ltr"><code>', "</code></pre>"),
    "List": ('\n<ul dir="auto">', "</ul>"),
    "Item": ("\n<li>", "</li>"),
    "Table": (f"\n{_TABLE}", _END_TABLE),
    "TableHead": ("\n<thead><tr>", "</tr></thead>"),
    "TableRow": ("\n<tr>", "</tr>"),
    "Emphasis": ("<em>", "</em>"),
    "Strong": ("<strong>", "</strong>"),
}
_AS_WRITTEN = '\n<p class="words">'
_BREAKS = {"SoftBreak": "<br>\n", "HardBreak": "<br>\n", "Rule": "\n<hr>"}

# The parser takes this for a letter, and it is removed afterwards. It goes wherever Markdown's
# rules would swallow or misread what a model meant as text.
_GUARD = "\x01"
_TO_GUARD = re.compile(
    r"""  <                                      # <order id>
        | &(?=[\w#])                             # &amp;
        | \\(?![*_`#|$])                         # C:\(x)
        | \](?=:|\((?![^\s()]{0,99}[:./]))       # [1]: a source, and f[0](x)
        | \n\ *+(?=[>+]\ ?(?:[=$€£]|\d++(?![.)]\ ))  # > 50%
                  |\d{4,}+[.)]|\d++[.)]\ *+$)    # 1969. A year, and 42.
        | :(?=\*\*\w)                            # **Note:**this, and the like in Chinese
        | ：(?=\*\*) | 。(?=\*\*) | ”(?=\*\*) | ）(?=\*\*) | \*(?=[“（])
    """,
    re.VERBOSE,
)
# More words after a letter, which can't change what came before.
_PLAIN = re.compile(r"(?<=[^\W\d_])(?: ?[^\W_]| ?[,.?’])++")
# Up to the last empty line after which no list or quotation can go on.
_DONE = re.compile(r".*\n\n(?=[^\W\d_]|[#|]|\*\*)", re.DOTALL)
_HAS_WORDS = re.compile(r">\s*+[^<]")
_NUMBER = re.compile(rb"\s*(\d+)")
_PARSER = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES)


def reply(text: str) -> Markup:
    html = "".join(_parts(text)).replace(_GUARD, "")
    # Marks with no words, such as "###", would leave an empty bubble.
    return Markup((html if _HAS_WORDS.search(html) else "".join(_as_written(text))).lstrip())


class GrowingReply:
    """A reply that is being written. Only its last blocks are rendered again."""

    def __init__(self) -> None:
        self._text = self._html = ""
        # The start of the text that no later word can change.
        self._done_text = self._done_html = ""
        # Of the latest render: its tags and runs of text, and one for every 100 characters.
        self.effort = 0

    def render(self, text: str) -> str:
        """The HTML ends at its last words, with its tags left open, so that it mostly grows."""
        before, self._text, self.effort = self._text, text, 0
        if not text.startswith(before):
            self._done_text = self._done_html = ""
        elif self._html.endswith(before[-8:]) and _PLAIN.fullmatch(text, len(before)):
            self._html += text[len(before) :]
            return self._html
        if len(text) > MAX_CHARACTERS or len(self._done_html) > 10 * MAX_CHARACTERS:
            self._html, self.effort = "".join(_as_written(text)[:-1]), len(text) // 100
            return self._html
        rest = text[len(self._done_text) :]
        if (done := _DONE.match(rest)) and not _is_in_code(done[0]):
            self._done_text += done[0]
            self._done_html += "".join(_parts(done[0]))
            rest = rest[done.end() :]
        parts = _parts(_settled(rest))
        # It may have been read up to a limit before it was given up.
        is_given_up = parts[:1] == [_AS_WRITTEN]
        self.effort = (MAX_PARTS if is_given_up else len(parts)) + len(rest) // 100
        html = self._done_html + "".join(parts)
        end = len(html)
        while html.endswith((">", ">\n"), 0, end):
            end = html.rindex("<", 0, end)
        self._html = html[:end].replace(_GUARD, "").strip()
        return self._html


def _parts(text: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        return _as_written(text)
    # After a lone carriage return, the parser can drop the rest of the line.
    lines = storable(text).replace("\r\n", "\n").replace("\r", "\n")
    guarded = _TO_GUARD.sub(lambda found: found[0] + _GUARD, f"\n{lines}")
    source, parts = guarded.encode(), []
    # For each element that is open, its name and what closes it.
    within: list[tuple[str, str]] = []
    cell_end = 0
    event: Any
    for event, at in _PARSER.events_with_range(guarded, merge_text=True):
        if isinstance(event, str):
            parts.append(_BREAKS[event])
        elif "Text" in event:
            words = escape(event["Text"], quote=False)
            if "&lt;" in words and within[-1][0] == "TableCell":
                # It is the only way to break a line in a cell, and models use it.
                words = re.sub(f"&lt;{_GUARD}br ?/?&gt;", "<br>\n", words)
            parts.append(words)
        elif "Start" in event:
            within.append(_open(event["Start"], source, at["start"], within, parts))
            if len(parts) > MAX_PARTS or len(within) > MAX_DEPTH:
                return _as_written(text)
        elif "End" in event:
            name, closing = within.pop()
            if name == "TableCell":
                cell_end = at["end"]
            elif name == "TableRow" and (extra := source[cell_end : at["end"]].strip(b"| \t\n")):
                # The parser drops the cells that the table's head has no column for.
                parts += ["<td>", escape(extra.decode()), "</td>"]
            parts.append(closing)
        else:
            parts += ["<code>", escape(*event.values()), "</code>"]
    return parts


def _open(
    tag: Any, source: bytes, start: int, within: list[tuple[str, str]], parts: list[str]
) -> tuple[str, str]:
    detail: Any
    name, detail = (tag, None) if isinstance(tag, str) else next(iter(tag.items()))
    opening, closing = _TAGS.get(name, ("", ""))
    if name == "TableCell":
        in_head = within[-1][0] == "TableHead"
        opening, closing = (' <th scope="col">', "</th>") if in_head else (" <td>", "</td>")
    elif name == "Item" and (number := _NUMBER.match(source, start)):
        opening = f'\n<li value="{int(number[1])}">'
    elif name == "List" and detail is not None:
        opening, closing = '\n<ol dir="auto">', "</ol>"
    elif name in ("Emphasis", "Strong"):
        mark, before = source[start : start + 1 + (name == "Strong")], source[start - 1 : start]
        # As in 5*2 + 3*4, __init__ and /_next_/.
        if before.isalnum() or mark == b"__" or before + mark in (b")*", b"/_"):
            opening = closing = mark.decode()
    elif name in ("Link", "Image"):
        closing = escape(f" ({detail['dest_url']} {detail['title']}".rstrip() + ")")
    elif name == "CodeBlock" and detail != "Indented" and detail["Fenced"]:
        opening = f'\n<p class="language">{escape(detail["Fenced"])}</p>{opening}'
    parts.append(opening)
    return name, closing


def _as_written(text: str) -> list[str]:
    return [_AS_WRITTEN, escape(text), "</p>"]


_ONLY_MARKUP = re.compile(r"[\s>#*_`|:+=-]*+(?:\d\d?[.)]?\s*+)?")
_LINK_BEGUN = re.compile(r"\[([^\]]*+)(?:\](?:\([^)]*+)?)?")
_MARKS = re.compile(r"\\.|`[^`]*+`?|\*++|_++")


def _settled(text: str) -> str:
    """Hold back markup whose meaning is not known yet, and close what has been opened."""
    above, _, line = text.rpartition("\n")
    if is_whole := _ONLY_MARKUP.fullmatch(line):
        above, _, line = above.rpartition("\n")
    if _is_in_code(above) or line.lstrip().startswith("```"):
        return f"{above}\n{line}"
    # A table's head is plain text until the row of dashes under it has come.
    if line.lstrip().startswith("|") and "|" not in above.rpartition("\n")[2]:
        return above
    return f"{above}\n{line if is_whole else _closed(line)}"


def _is_in_code(text: str) -> bool:
    return bool(text.count("```") % 2 or text.count("~~~") % 2)


def _closed(line: str) -> str:
    if (at := line.rfind("[")) >= 0 and (link := _LINK_BEGUN.fullmatch(line, at)):
        line = line[:at].removesuffix("!") + link[1]
    line = line.rstrip("*_`\\ ")
    opened: list[str] = []
    for found in _MARKS.finditer(line):
        start, end = found.span()
        mark, before, after = found[0], line[start - 1 : start], line[end : end + 1]
        if mark[0] == "`":
            opened += [] if mark[1:].endswith("`") else ["`"]
        elif opened and opened[-1] == mark and before.strip():
            opened.pop()
        elif mark in ("*", "**", "***", "_") and after.strip() and not before.encode().isalnum():
            opened.append(mark)
    return line + "".join(reversed(opened))


# Images are off, since loading one would give a participant's address to another server.
_PAGES = MarkdownIt("commonmark", {"html": False}).disable("image").enable("table")


def page_text(text: str) -> Markup:
    """What a researcher wrote, which may have real headings and links."""
    html = _PAGES.render(text).replace("<table>", _TABLE).replace("</table>", _END_TABLE)
    # The content security policy allows no inline style.
    return Markup(re.sub(r'(<t[hd]) style="text-align:(\w+)"', r'\1 class="\2"', html))
