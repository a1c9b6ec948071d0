"""Telling documentation from the other long strings: messages, formats, code and paths."""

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
_CODE_MARKS = b"(){}<>[]=;&*|:_"


def are_docs(texts: Names) -> Bools:
    docs = np.zeros(len(texts), bool)
    rows = np.flatnonzero(texts.lengths >= SHORTEST_DOC)
    docs[rows] = [is_doc(text) for text in texts.take(rows).tolist()]
    return docs


def is_doc(text: bytes) -> bool:
    """Whether UTF-8 text reads as English documentation."""
    if len(text) < SHORTEST_DOC or text.count(b" ") < 8:
        return False
    # The start settles it, and bounds the time spent on an embedded file.
    sample = text[:4096]
    marks = len(sample) - len(sample.translate(None, _CODE_MARKS))
    if marks * 5 > len(sample) or _FAULT_OPENING.match(sample):
        return False
    words = _WORD.findall(sample)
    common = len(_COMMON.intersection(map(bytes.lower, words)) - {b"a"})
    described = len(_DESCRIPTION.findall(sample))
    if len(text) >= LONG_DOC:
        # Sentences in another language have none of the common words.
        sentences = len(words) * 10 >= len(sample.split()) * 8 and b". " in sample
        prose = (
            sentences or common >= 8 or (common >= 3 - bool(described) and marks < 2 * len(words))
        )
        message = _PLACEHOLDER.search(sample) or (_APPEAL.search(sample) and not described)
        return prose and not (message and len(text) < 3 * LONG_DOC)
    if common < 2 or marks > len(words):
        return False
    # A piece of a message starts or stops in the middle of a sentence.
    if text[:1] in b" .,:)'\"" or text.endswith((b":", b": ", b"=", b"= ", b"'", b"(", b'"')):
        return False
    if _PLACEHOLDER.search(text) or _APPEAL.search(text):
        return False
    described += bool(_DOC_LAYOUT.search(text))
    return described > len(_FAULT.findall(text))
