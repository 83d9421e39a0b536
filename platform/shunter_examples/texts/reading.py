"""Sentences and words. ICU has dictionaries for scripts that put no spaces between words."""

import re
import unicodedata

from icu4py.breakers import SentenceBreaker, WordBreaker

from shunter import Fail, File

_LINE_WRAP = re.compile(r"(?<=\S)[^\S\n]*\n[^\S\n]*(?=\S)")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x19\x1b\x80-\x84\x86-\x9f]")
_WORDLIKE = re.compile(r"[^\W_]")


def sentences_of(file: File, encoding: str) -> list[str]:
    advice = "Give its `encoding`, such as cp1252, utf-16 or shift_jis, or save it as UTF-8 text."
    try:
        text = file.read_text(encoding)
    except LookupError:
        raise Fail(f"There is no encoding {encoding!r} for {file.name}. {advice}") from None
    except UnicodeError:
        raise Fail(f"{file.name} is not {encoding} text. {advice}") from None
    if _NOT_TEXT.search(text):
        raise Fail(f"{file.name} has control characters when read as {encoding}. {advice}")
    text = _LINE_WRAP.sub(" ", unicodedata.normalize("NFC", text.removeprefix("\ufeff")))
    # The locale keeps abbreviations such as "Mr." from ending a sentence.
    pieces = SentenceBreaker(text, "en@ss=standard")
    if sentences := [piece.strip() for piece in pieces if _WORDLIKE.search(piece)]:
        return sentences
    raise Fail(f"{file.name} has no words.")


def words_of(sentence: str) -> list[str]:
    return list(filter(_WORDLIKE.search, WordBreaker(sentence.lower(), "")))
