"""Telling documentation from the other long strings: messages, code, licences and word lists."""

import re

import numpy as np

from binheft.model.arrays import Bools
from binheft.model.names import Names

SHORTEST_DOC = 80
"""Below this a description and a message cannot be told apart by their text."""
LONG_DOC = 200
"""From here on prose is documentation unless it clearly reports a fault."""

_WORD = re.compile(rb"(?<![\w/\\.:%<$-])[A-Za-z][a-z]*(?![\w/\\(<=]|::|\.\w)")
_COMMON = frozenset(
    b"a all an and any are as at be by can each for from has have if in into is it its may no "
    b"not of on one only or same than that the then this to used when where which will with "
    b"you your".split()
)
_LETTERS_ONLY = re.sub(rb"[^a-z]", b" ", bytes(range(256)).lower())
_PLACEHOLDER = re.compile(
    rb"%[-+#0]*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|h|ll|l|z|j|t)?[diuxXfgeps](?![a-z]{2})"
    rb"|%\d|%[RSU]\b|(?<![\w^}])\{\d?(?::[^{} ]{1,8})?\}"
)
_FAULT_OPENING = re.compile(
    rb"\W*(?:\w+(?:\(\))?: )?(?:error|warning|fatal|panic|bug|assert\w*|internal error|fail\w*"
    rb"|cannot|can't|could not|couldn't|unable|invalid|unsupported|unexpected|unknown|illegal"
    rb"|expected|missing|attempt\w*|tried|bad|sorry)\b",
    re.IGNORECASE,
)
_FAULT = re.compile(
    rb"\b(?:errors?|fail(?:ed|ure)|cannot|can't|could not|couldn't|unable|invalid|unsupported"
    rb"|unexpected|illegal|please|mismatch\w*|corrupt\w*|abort\w*|does not|doesn't|do not|don't"
    rb"|did not|was|were|got|found|not (?:yet |currently )?(?:supported|allowed|implemented|set)"
    rb"|only support\w*|requires?|must|should|expect\w*|but|needs?|has to|not)\b|!(?!=)",
    re.IGNORECASE,
)
_APPEAL = re.compile(
    rb"\b(?:please|failed to|unable to|could not|was not|did not|try again|contact|report this)\b",
    re.IGNORECASE,
)
_DESCRIPTION = re.compile(
    rb"\b(?:default|optional\w*|returns?|computes?|specif(?:y|ies|ying)|whether|indicat\w+"
    rb"|represent\w*|for example|e\.g|used (?:to|for|in|as|by|when)|containing|with shape"
    rb"|if (?:set|true|false|not|specified|provided|present))\b",
    re.IGNORECASE,
)
# A raw string that opens on its own line, a second paragraph, or a verb such as "Computes".
_DOC_LAYOUT = re.compile(rb"\A\n[A-Z]|\S\n\n\S|\A[A-Z][a-z]{2,}s (?:the|an?|each|all|one|two) ")
_MID_SENTENCE = re.compile(rb"[`'\".,:)]? [a-z=]")
_CODE_MARKS = b"(){}<>[]=;&*|:_"
_LEGAL = re.compile(
    rb"copyright (?:\(c\)|\xc2\xa9|\d{4}|notice)|permission (?:is (?:hereby )?granted|to use)"
    rb"|licen[sc]ed under|(?:public|apache|mit|bsd) licen[sc]e|warrant(?:y|ies)\b|public domain"
    rb"|redistribut|all rights reserved|terms and conditions|spdx-"
)
_SQL = re.compile(
    rb"\s*(?:(?i:create (?:\w+ ){0,2}(?:table|index|view|trigger) (?:if not|\S+ ?(?:\(|on |as ))"
    rb"|insert (?:or \w+ )?into |update \S+ set |delete from \S+ where )"
    rb"|(?:SELECT|WITH|CREATE|ALTER|PRAGMA|BEGIN)\s|select\s[^.]*(?:\.\w[^.]*)*\sfrom\s)"
)
_MARKUP = re.compile(rb'\s*(?:<[!?]|<(\w+)[ >].*</\1>\s*\Z|[\[{]\s*["{])', re.DOTALL)
_SOURCE_OPENING = re.compile(
    rb"\s*(?:#|//|/\*|--|;|r?\"\"\"|r?'''|['\"]use |\(function"
    rb"|(?:import|from|def|class|function|var|let|const|local|proc|if|package|namespace)\b)"
)
_SENTENCE_OPENING = re.compile(rb"\s*[A-Z](?:[\w,'-]* ){4}")
_SOURCE_LINE = re.compile(
    rb"^[ \t]*(?:(?:def|class|if|elif|else|for|while|try|except|with)\b.*:$"
    rb"|(?:import|return|raise|local|function|var|let|const|end|fi|set|proc|echo)\b"
    rb"|#[ \t]*(?:include|define|if|endif|version)|[\w.\[\]]+ [-+|]?= |[\w.]+\(.*\)$|.*[;{}]$)",
    re.MULTILINE,
)
_SAMPLE = 4096
_FEWEST_IN_A_LIST, _LONGEST_MEAN_WORD = 50, 14


def are_docs(texts: Names) -> Bools:
    docs = np.zeros(len(texts), bool)
    rows = np.flatnonzero(texts.lengths >= SHORTEST_DOC)
    docs[rows] = [is_doc(text) for text in texts.take(rows).tolist()]
    return docs


def is_doc(text: bytes) -> bool:
    """Whether UTF-8 text reads as documentation."""
    if len(text) < SHORTEST_DOC or text.count(b" ") < 8:
        return False
    # The start settles it, and bounds the time spent on an embedded file.
    sample = text[:_SAMPLE]
    marks = len(sample) - len(sample.translate(None, _CODE_MARKS))
    if marks * 5 > len(sample) or _FAULT_OPENING.match(sample):
        return False
    # Finding the true words is slow, and most texts have too few common ones however they are cut.
    may_be_common = _COMMON.intersection(sample.translate(_LETTERS_ONLY).split()) - {b"a"}
    if len(may_be_common) < 2 and (len(text) < LONG_DOC or b". " not in sample):
        return False
    words = _WORD.findall(sample)
    common = len(_COMMON.intersection(map(bytes.lower, words)) - {b"a"})
    reads = _is_long_prose if len(text) >= LONG_DOC else _is_description
    return reads(sample, len(words), common, marks) and not (
        _LEGAL.search(sample.lower()) or _is_source(text) or _is_word_list(sample, words)
    )


def _is_long_prose(text: bytes, words: int, common: int, marks: int) -> bool:
    # Sentences in another language have none of the common words.
    sure = common >= 8 or (words * 10 >= len(text.split()) * 8 and b". " in text)
    if not sure and (common < 2 or marks >= 2 * words):
        return False
    described = bool(_DESCRIPTION.search(text))
    message = _PLACEHOLDER.search(text) or _MID_SENTENCE.match(text)
    message = message or (None if described else _APPEAL.search(text))
    return (sure or common >= 3 or described) and not (message and len(text) < 3 * LONG_DOC)


def _is_description(text: bytes, words: int, common: int, marks: int) -> bool:
    """A whole English sentence that describes more than it complains."""
    if common < 2 or marks > words:
        return False
    # A piece of a message starts or stops in the middle of a sentence.
    if text[:1] in b" .,:)'\"" or text.endswith((b":", b": ", b"=", b"= ", b"'", b"(", b'"')):
        return False
    described = len(_DESCRIPTION.findall(text)) + bool(_DOC_LAYOUT.search(text))
    if not described or _PLACEHOLDER.search(text) or _APPEAL.search(text):
        return False
    return described > len(_FAULT.findall(text))


def _is_source(text: bytes) -> bool:
    """A script, query or page that the program runs or serves. Documentation may quote some."""
    sample = text[: 8 * _SAMPLE]
    if _SQL.match(sample[:_SAMPLE]) or _MARKUP.match(sample):
        return True
    if _SENTENCE_OPENING.match(sample) and not _SOURCE_OPENING.match(sample):
        return False
    lines = sum(1 for line in sample.splitlines() if line.strip())
    code = len(_SOURCE_LINE.findall(sample.replace(b"\r", b"")))
    return code >= 2 and code * (10 if _SOURCE_OPENING.match(sample) else 2) >= lines


def _is_word_list(sample: bytes, words: list[bytes]) -> bool:
    """Sentences part their words and repeat the small ones, and a dictionary may do neither."""
    tokens = sample.split()
    if sum(map(len, tokens)) > _LONGEST_MEAN_WORD * len(tokens):
        return True
    return len(words) >= _FEWEST_IN_A_LIST and len(set(words)) * 20 > len(words) * 19
