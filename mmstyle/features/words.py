"""Words as people type them, to the tokens that are looked up.

A reader cuts text at spaces, and a frame may belong to each such word. So these functions cut one word at a time, and
never leave a word without a token.
"""

import string
import unicodedata
from collections.abc import Container, Iterator
from typing import Literal

import regex as re

Rules = Literal["unicode", "spaces"]  # the recipe's `data.tokens`

# A letter of a script that puts no space between words. Line breaking's class SA has Thai, Lao, Khmer and Burmese.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Bopomofo}\p{Yi}\p{Javanese}\p{Balinese}\p{Line_Break=SA}]"
CLITIC = r"(?:n['’]t|['’](?:s|m|re|ve|ll|d))\b"  # split off as in the Penn Treebank, GloVe and Yelp: "ca n't"
# A character as a reader sees it. \X alone takes quadratic time on a long row of flags.
GRAPHEME = r"(?:\p{Regional_Indicator}{2}(?=\p{Regional_Indicator})|\X)"
STRAIGHT_QUOTES = str.maketrans(dict.fromkeys("‘’‚‛ʼ", "'") | dict.fromkeys("“”„‟", '"'))

_LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{N}}_][\p{{M}}\u200c\u200d]*)"  # joiners stand inside Persian and Indic words
_TOKEN = re.compile(
    rf"{CLITIC}|<\w{{1,20}}>"  # text that was tokenised already: n't, <unk>
    r"|(?:[a-z]\.){2,8}(?!\w)"  # u.s.
    rf"|(?:{UNSPACED}\p{{M}}*)+"
    rf"|{_LETTER}(?:{_LETTER}|[-'](?={_LETTER})|(?<=\d)[.,:/](?=\d))*"  # don't, top-notch, 9:30
    rf"|\.{{2,}}|-{{2,}}|(?=\S){GRAPHEME}"  # a mark, or an emoji with its skin tone and joined parts
)
_PART = re.compile(rf"{CLITIC}|(?:(?!{CLITIC})[^-])+|-")
_CHARACTER, _IS_UNSPACED = re.compile(r"\X"), re.compile(UNSPACED)
_EMOJI = re.compile(rf"((?=[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}]|.\u20e3){GRAPHEME})")
# Soft hyphens, marks of direction, byte order marks, and the selectors that only say how to draw a character.
_INVISIBLE = re.compile(r"[\u00ad\u2060\ufeff\p{Bidi_Control}\p{Variation_Selector}]")
_PUNCTUATION = string.punctuation + "“”‘’…"


def lookup_form(word: str, rules: Rules) -> str:
    """Return the one spelling under which a word is looked up, in a vocabulary or in a file of vectors."""
    if word.isascii():
        return word.lower()
    if rules == "spaces":
        return unicodedata.normalize("NFC", word.lower())  # macOS often spells é as e and an accent
    # NFKC also makes full-width letters and marks plain, and … three dots. It would make ´ a space and an accent.
    return unicodedata.normalize("NFKC", _plain(word).replace("´", "'")).lower().replace("‐", "-")


def cut(word: str, rules: Rules) -> list[str]:
    """Cut a word for a vocabulary that is learned: marks and emoji stand alone, and so does each Chinese character."""
    spans = _spans(word, rules)
    if rules == "spaces":
        return spans
    return [token for span in spans for token in (_parts(span) if _IS_UNSPACED.match(span) else [span])]


def cut_to_fit(word: str, rules: Rules, known: Container[str]) -> list[str]:
    """Cut a word for a vocabulary that is given. What it has stays whole; else "don't" is tried as "do" and "n't".

    A mark that it lacks is left out, as it would only be a step of zeros.
    """
    spans = _spans(word, rules)
    if rules == "spaces":
        return spans
    tokens = [token for span in spans for token in ([span] if span in known else _parts(span))]
    return [token for token in tokens if token in known or is_word(token)] or tokens[:1]


def candidates(word: str, rules: Rules) -> Iterator[str]:
    """Return all that `cut_to_fit` may look up."""
    for span in _spans(word, rules):
        yield span
        if rules != "spaces":
            yield from _parts(span)


def for_tokenizer(word: str, rules: Rules) -> list[str]:
    """Prepare a word for a pretrained tokenizer: straight quotes, and emoji apart.

    WordPiece would turn the whole of "great😀" into one unknown piece.
    """
    if rules == "spaces" or word.isascii():
        return [word] if word else []  # an empty word only holds the place of its frame
    return [part for part in _EMOJI.split(unicodedata.normalize("NFC", _plain(word))) if part] or [word]


def is_word(token: str) -> bool:
    """Say whether a token has a letter or a digit, and so is no mark or emoji."""
    return any(map(str.isalnum, token))


def _plain(word: str) -> str:
    return _INVISIBLE.sub("", word).translate(STRAIGHT_QUOTES)


def _spans(word: str, rules: Rules) -> list[str]:
    """Part a word from its marks. A stretch of a script without spaces is still one span."""
    form = lookup_form(word, rules)
    if rules == "spaces":
        return [form.strip(_PUNCTUATION) or form]
    return _TOKEN.findall(form.replace("\u200b", " ")) or [form]  # Thai and Khmer may have a zero-width space


def _parts(span: str) -> list[str]:
    return (_CHARACTER if _IS_UNSPACED.match(span) else _PART).findall(span) or [span]
