"""Sentences as people type them, to tokens, and a rewrite's tokens back to the form that its source had."""

import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np
import regex as re

from mmstyle.contracts import FIRST_WORD
from mmstyle.features.words import CLITIC, GRAPHEME, STRAIGHT_QUOTES, UNSPACED, Rules


def _token(letter: str) -> re.Pattern[str]:
    """Match a word made of such letters, or else one character."""
    return re.compile(
        rf"{CLITIC}|<\w{{1,20}}>|(?:(?!{CLITIC}){letter}|(?<={letter})(?!{CLITIC})[-'’](?={letter})"
        rf"|(?<=\d)[.,:/](?=\d))+|\.{{2,}}|-{{2,}}|``|''|(?=\S){GRAPHEME}",
        re.IGNORECASE,
    )


_LETTER = r"[\p{L}\p{M}\p{N}_\u00ad\u200c\u200d]"  # with the soft hyphen and the joiners, which stand inside words
_TOKEN = {"unicode": _token(rf"(?:(?!{UNSPACED}){_LETTER})"), "spaces": _token(_LETTER)}
_CLOSING = re.compile(rf"{CLITIC}|\.+|[,!?;:)%…]", re.IGNORECASE)  # prose has no space before these
_UNSPACED = re.compile(rf"{UNSPACED}|[\u3001-\u303f\uff01-\uff65]")  # with the marks of Chinese and Japanese
_PLACEHOLDER = re.compile(r"_\w+_|<\w+>")  # a corpus's own, such as _num_ or <unk>
_STAND_INS = {"_num_": "5", "``": '"', "''": '"', "i": "I"}  # what prose has in place of a tokenised corpus's forms
_ENDS = (".", "!", "?")
_STEMS = {"ca": "can", "wo": "will", "sha": "shall"}  # how three words are spelt before n't, and without it
_SHORTENED = r"\b(?:mr|mrs|ms|dr|prof|st|jr|sr|vs|etc|\p{L})"  # a full stop after these ends no sentence
_END = rf"(?:[!?]|(?<![.]|(?i:{_SHORTENED}))\.)[\"'’”»)]{{0,3}}"
_GAP = rf"(?<={_END})\s++(?![.!?)]|''|\"$)|(?<=\.\.|…)\s++(?=\p{{Lu}})|[^\S\n]*+\n\s*+"
_OTHER_GAP = r"(?<=[。！？।؟][”’」』）]{0,3})\s*+(?![。！？”’」』）]|$)"  # Chinese, Japanese, Hindi and Arabic ends
_BREAK = {"unicode": re.compile(rf"(?<=\S)({_GAP}|{_OTHER_GAP})"), "spaces": re.compile(rf"(?<=\S)({_GAP})")}
# A URL, an e-mail address, a handle or a hashtag, without the marks that follow it in a sentence.
ADDRESS = re.compile(
    r"(?<![\w@#.+-])(?:(?:[a-z]{2,10}://|www\.)[^\s<>\"]+(?<![.,!?;:)'’”])|[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|[@#]\p{L}\w*"
    r"|(?:[\w-]{1,63}\.){1,5}(?:com|org|net|edu|gov|io|co\.uk)\b(?:/[^\s<>\"]*(?<![.,!?;:)'’”]))?)",
    re.IGNORECASE,
)
_NUMERAL = re.compile(r".*\p{N}|_num_$|\p{Sc}|%")  # a number, or the sign of a price or a share
_MINOR = re.compile(r"an?|and|at|but|by|for|in|of|on|or|the|to|with")  # a heading gives these no capital
_AFTER_SUBJECT = re.compile(  # the two tokens that follow a subject
    r"(?:'s|is|was|has|had|does|did|seems|seemed|made|took|gave|told|said|came)\b.*"
    r"|\w+ed (?:me|us|my|our|at|to|the|an?)"
)
_NO_NAME = re.compile(  # words that may stand before those verbs too
    r"i|it|he|she|we|they|you|this|that|there|here|what|who|where|how|why|which|let|all|none|one|both|neither|not"
    r"|(?:every|no|some|any)(?:thing|body|one)|never|always|just|also|still|only|and|but|so|then|even|have|\w{5,}ly"
    r"|very|really|quite|pretty|super|too|well|got|felt|was|is"
)


def _straight(text: str, rules: Rules) -> str:
    return text.replace("’", "'") if rules == "spaces" else text.translate(STRAIGHT_QUOTES)


def _key(token: str, rules: Rules) -> str:
    return unicodedata.normalize("NFC", _straight(token, rules).lower())


def _typed(line: str, rules: Rules) -> list[re.Match[str]]:
    """Find the tokens' places in the line. A quote keeps its place when it is made straight."""
    return list(_TOKEN[rules].finditer(line if rules == "spaces" else _straight(line, rules)))


def tokens(line: str, rules: Rules = "unicode") -> list[str]:
    if rules == "spaces" or line.isascii():
        return _TOKEN["spaces"].findall(_key(line, rules))
    return [_key(match[0], rules) for match in _typed(line, rules)]


def literals(line: str, rules: Rules = "unicode") -> list[str]:
    """Return the tokens that a rewrite must keep as they are typed: names, numbers and the signs of prices."""
    typed = [match[0] for match in _typed(line, rules)]
    names = _names(typed)
    return [word for place, word in enumerate(typed) if place in names or _NUMERAL.match(word)]


def lost_literals(line: str, rewrite: str, rules: Rules = "unicode") -> list[str]:
    """Return the `literals` of a line that its rewrite lacks."""
    return list(Counter(literals(line, rules)) - Counter(match[0] for match in _typed(rewrite, rules)))


def _is_heading(typed: Sequence[str]) -> bool:
    """Say whether the tokens are in title case, where a capital marks no name."""
    words = [
        word for word in typed if word[0].isalpha() and not _MINOR.fullmatch(word) and not _CLOSING.fullmatch(word)
    ]
    return len(words) >= 3 and all(word[0].isupper() for word in words)


def _names(typed: Sequence[str]) -> set[int]:
    """Return the places of the names: words with a capital, unless all their letters are capitals.

    The first word has a capital anyway. It counts if it is the subject, as in "Maria was" and "Maria Lopez's".
    """
    words = [place for place, word in enumerate(typed) if word[0].isalpha()]
    if not words or _is_heading(typed):
        return set()
    names = {place for place in words if typed[place] not in (typed[place].lower(), typed[place].upper())}
    first = words[0]
    after = " ".join([word for place, word in enumerate(typed) if place > first and place not in names][:2])
    is_subject = _AFTER_SUBJECT.fullmatch(after.replace("’", "'")) and not _NO_NAME.fullmatch(typed[first].lower())
    return names if is_subject else names - {first}


def commonest(lines: Iterable[str], limit: int, rules: Rules = "unicode") -> tuple[str, ...]:
    """Pick a vocabulary. Placeholders stay out, so that a model may copy one but never makes one up."""
    counts = Counter(token for line in lines for token in tokens(line, rules))
    words = (word for word in sorted(counts, key=lambda w: (-counts[w], w)) if not _PLACEHOLDER.fullmatch(word))
    return tuple(words)[:limit]


def encode(line: str, ids: Mapping[str, int], rules: Rules = "unicode") -> np.ndarray:
    """Encode a line as [T] ids. Its unknown words are numbered on from the end of the vocabulary."""
    rare: dict[str, int] = {}
    size = FIRST_WORD + len(ids)
    numbers = [ids.get(token) or rare.setdefault(token, size + len(rare)) for token in tokens(line, rules)]
    return np.array(numbers, np.int64)


def decode(
    written: Sequence[int], line: str, words: Sequence[str], ids: Mapping[str, int], rules: Rules = "unicode"
) -> str:
    """Spell out a rewrite of `line`. What it keeps stays as typed; new words follow the line's case and spacing."""
    rare = list(dict.fromkeys(token for token in tokens(line, rules) if token not in ids))
    new = [words[i] if i < len(words) else rare[i - len(words)] for i in np.subtract(written, FIRST_WORD, dtype=int)]
    return _respelt(new, line, [_key(match[0], rules) for match in _typed(line, rules)], ids, rules)


def plain(line: str) -> list[str]:
    """Return a sentence's words as a pretrained model reads them, whether it was typed or tokenised.

    Marks and clitics are spaced as in prose. All is in lower case but "I" and the names.
    """
    typed = [match[0] for match in _typed(line, "unicode")]
    names = _names(typed)
    words: list[str] = []
    for place, word in enumerate(typed):
        spelt = unicodedata.normalize("NFC", word) if place in names else _key(word, "unicode")
        word = _STAND_INS.get(word.lower(), spelt)
        would_merge = place and word[0] == words[-1][-1] == "."  # "... ." must read back as two marks
        if place and not would_merge and (_CLOSING.fullmatch(word) or _UNSPACED.match(word)):
            words[-1] += word
        else:
            words.append(word)
    return words


def from_plain(rewrite: str, line: str) -> str:
    """Spell out a rewrite of `plain(line)` in the form that `line` has, as `decode` does."""
    typed = [match[0] for match in _typed(line, "unicode")]
    keys = [_STAND_INS.get(word.lower(), _key(word, "unicode")).lower() for word in typed]
    new = tokens(rewrite)
    if new == keys:
        return line
    names = {key for place, (key, word) in enumerate(zip(keys, typed, strict=True)) if place and not word.islower()}
    return _respelt(new, line, keys, {*keys, *new} - (names - {"i"}), "unicode")


def _respelt(new: list[str], line: str, keys: list[str], ids: Container[str], rules: Rules) -> str:
    """Join the `new` tokens. `keys` are the line's own, and `ids` the ordinary words, whose case may change."""
    typed = _typed(line, rules)
    as_typed = [line[match.start() : match.end()] for match in typed]
    matcher, names, heading = SequenceMatcher(None, keys, new, autojunk=False), _names(as_typed), _is_heading(as_typed)
    kept = {block.b + k: block.a + k for block in matcher.get_matching_blocks() for k in range(block.size)}
    shouted = {  # the new words that replace words in capitals
        place
        for _, start, end, new_start, new_end in matcher.get_opcodes()
        for place in range(new_start, new_end)
        if place not in kept and len(old := "".join(as_typed[start:end])) > 1 and old.isupper()
    }
    spelling = {key: word for key, word in zip(keys, as_typed, strict=True) if key not in ids}
    spelling |= {keys[place]: as_typed[place] for place in names}
    spaced = [line[: m.start()].endswith(" ") for m in typed if _CLOSING.fullmatch(m[0])]
    tokenised = sum(spaced) > len(spaced) / 2
    capitalised = next((letter.isupper() for letter in line if letter.isalpha()), False)

    text = ""
    for place, key in enumerate(new):
        source, before = kept.get(place), kept.get(place - 1)
        opens = not any(map(str.isalpha, text)) or new[place - 1] in _ENDS
        word = spelling.get(key, key) if source is None else as_typed[source]
        if not tokenised:
            was_negated = None if source is None else keys[source + 1 : source + 2] == ["n't"]
            word = _stem(word, new[place + 1 : place + 2] == ["n't"], was_negated)
        first = opens and capitalised and key in ids and source not in names and (source is None or not place)
        titled = heading and source is None and not _MINOR.fullmatch(key) and not _CLOSING.fullmatch(key)
        if line.isupper() or place in shouted or (key == "i" and not line.islower() and source is None):
            word = word.upper()
        elif first or titled:
            word = word[0].upper() + word[1:]
        elif source == 0 and not (opens or heading or 0 in names) and key in ids and key != "i" and word.istitle():
            word = key  # it had its capital from standing first
        unspaced = rules != "spaces" and bool(_UNSPACED.match(key) or _UNSPACED.match(new[place - 1]))
        # A kept mark, such as a quote, keeps its side. In a script without spaces, so does every kept character.
        if source and (before == source - 1 or not key[0].isalnum() or unspaced):
            space = line[typed[source - 1].end() : typed[source].start()]
        elif tokenised and not unspaced:
            space = " "
        elif before is not None and before + 1 < len(typed) and (unspaced or not new[place - 1][-1].isalnum()):
            space = line[typed[before].end() : typed[before + 1].start()]
        else:
            space = "" if unspaced or _CLOSING.fullmatch(key) or new[place - 1] in ("(", "$") else " "
        text += (space if place else "") + word
    return text


def _stem(word: str, negated: bool, was_negated: bool | None) -> str:
    """Undo the tokens' spelling: "ca" alone is "can", and "will" before n't is "wo".

    `was_negated` is None for a word that is not in the source.
    """
    if negated == was_negated:
        return word
    spellings = {whole: stem for stem, whole in _STEMS.items()} if negated else _STEMS
    spelt = spellings.get(word.lower())
    return word if spelt is None else spelt.title() if word.istitle() else spelt


def parts(line: str, rules: Rules = "unicode") -> list[str]:
    """Cut a line into sentences and the white space between. Joined, they give the line; the odd parts are text."""
    body = line.strip()
    start = len(line) - len(line.lstrip())
    return [line[:start], *_BREAK[rules].split(body), line[start + len(body) :]]
