"""Splits a statement into tokens, by the lexical rules of either dialect."""

import re
from dataclasses import dataclass

from ..faults import Fail

_COMMON = r"""
    (?P<space>\s+|--[^\n]*|/\*.*?\*/) | (?P<number>\d+(\.\d*)?([eE][+-]?\d+)?) | (?P<word>[A-Za-z_]\w*)
  | (?P<symbol><=|>=|<>|!=|::|[-(),.*=<>;])"""
_GOOGLE_SQL = r"""
  | (?P<hash_comment>\#[^\n]*) | (?P<parameter>@\w+) | (?P<name>`(\\.|[^`\\\n])+`)
  | (?P<string>'(\\.|[^'\\\n])*'|"(\\.|[^"\\\n])*")"""
_POSTGRESQL = r"""
  | (?P<parameter>\$\d+) | (?P<name>"(""|[^"])+") | (?P<string>'(''|[^'])*')"""
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_RESERVED = """ALL AND AS ASC BY CASE CAST DESC DISTINCT END FALSE FROM GROUP HAVING IN IS JOIN LIKE LIMIT NOT NULL
    ON OR ORDER SELECT TRUE UNION WHERE WITH"""


@dataclass(frozen=True)
class Token:
    """`text` has its quotes and escapes resolved; a parameter's is its key in `params`."""

    kind: str
    text: str


def invalid(message: str) -> Fail:
    return Fail("INVALID_ARGUMENT", message)


class Tokens:
    def __init__(self, sql: str, postgresql: bool) -> None:
        pattern = re.compile(_COMMON + (_POSTGRESQL if postgresql else _GOOGLE_SQL), re.VERBOSE | re.DOTALL | re.ASCII)
        self._tokens: list[Token] = []
        self.position = offset = 0
        while offset < len(sql):
            found = pattern.match(sql, offset)
            if not found:
                raise invalid(f"Syntax error: Illegal input character {sql[offset]!r}")
            if found.lastgroup not in ("space", "hash_comment"):
                self._tokens.append(_token(str(found.lastgroup), found[0], postgresql))
            offset = found.end()

    def peek(self, ahead: int = 0) -> Token:
        position = self.position + ahead
        return self._tokens[position] if position < len(self._tokens) else Token("end", "end of statement")

    def take(self, *kinds: str) -> Token:
        token = self.peek()
        if token.kind not in kinds:
            raise self.unexpected()
        self.position += 1
        return token

    def at(self, word: str, ahead: int = 0) -> bool:
        token = self.peek(ahead)
        return token.kind in ("keyword", "word", "symbol") and token.text.upper() == word

    def accept(self, *words: str) -> bool:
        """Pass over these keywords or symbols, if they all come next."""
        found = all(self.at(word, ahead) for ahead, word in enumerate(words))
        self.position += len(words) if found else 0
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.unexpected()

    def identifier(self) -> str:
        return self.take("word", "name").text

    def skip_to(self, word: str) -> bool:
        """Pass over `word`, if it comes before the end of the enclosing parentheses."""
        depth = 0
        while depth >= 0 and self.peek().kind != "end":
            if depth == 0 and self.accept(word):
                return True
            depth += self.at("(") - self.at(")")
            self.position += 1
        return False

    def unexpected(self) -> Fail:
        return invalid(f'Syntax error: Unexpected "{self.peek().text}" (the stand-in knows only simple queries)')


def _token(kind: str, text: str, postgresql: bool) -> Token:
    if kind == "word" and text.upper() in _RESERVED.split():
        return Token("keyword", text)
    if kind == "word" and postgresql:
        return Token(kind, text.lower())
    if kind == "parameter":
        return Token(kind, f"p{text[1:]}" if postgresql else text[1:].lower())
    if kind in ("name", "string") and postgresql:
        return Token(kind, text[1:-1].replace(text[0] * 2, text[0]))
    if kind in ("name", "string"):
        return Token(kind, re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text[1:-1]))
    return Token(kind, text)
