"""Text analysis. No type declares its needs: Shunter learns how each grows with the text."""

import math
from array import array
from collections import Counter, defaultdict
from itertools import combinations
from operator import mul
from typing import Annotated, Any

import snowballstemmer
from pydantic import Field

from shunter import File, current, job
from shunter_examples.texts.reading import sentences_of, words_of

Count = Annotated[int, Field(ge=1, le=200)]
Language = Annotated[
    str, Field(json_schema_extra={"enum": [*snowballstemmer.algorithms(), "other"]})
]

DAMPING = 0.85
ROUNDS = 20


@job(name="texts.frequencies")
def frequencies(
    text: File, n: Annotated[int, Field(ge=2, le=5)] = 2, top: Count = 20, encoding: str = "utf-8"
) -> dict[str, Any]:
    """The commonest words, and runs of n words within a sentence."""
    counts, ngrams = Counter[str](), Counter[str]()
    for words in map(words_of, sentences_of(text, encoding)):
        counts.update(words)
        ngrams.update(" ".join(words[start : start + n]) for start in range(len(words) - n + 1))
    return {
        "words": counts.total(),
        "distinct": len(counts),
        "commonest": counts.most_common(top),
        "ngrams": ngrams.most_common(top),
    }


@job(name="texts.stems")
def stems(
    text: File, language: Language, top: Count = 20, encoding: str = "utf-8"
) -> dict[str, Any]:
    """The sentences, one a line, and the commonest stems. With `other`, words stay whole."""
    sentences = sentences_of(text, encoding)
    stem = str if language == "other" else snowballstemmer.stemmer(language).stemWord
    counts, forms = Counter[str](), defaultdict(list)
    for word, count in _word_counts(sentences).most_common():
        root = stem(word)
        counts[root] += count
        forms[root].append(word)
    return {
        "sentences": len(sentences),
        "stems": [
            {"stem": root, "count": count, "forms": forms[root]}
            for root, count in counts.most_common(top)
        ],
        "lines": File.new("sentences.txt", "\n".join(sentences) + "\n"),
    }


@job(name="texts.similarity")
def similarity(text: File, other: File, encoding: str = "utf-8") -> float:
    """How alike two texts' words are, from 0 to 1: the cosine of their counts."""
    one, two = (_word_counts(sentences_of(each, encoding)) for each in (text, other))
    shared = sum(count * two[word] for word, count in one.items())
    return round(shared / math.hypot(*one.values()) / math.hypot(*two.values()), 4)


@job(name="texts.summary")
def summary(text: File, length: Count = 3, encoding: str = "utf-8") -> list[str]:
    """The most central sentences, by TextRank. Time and memory grow with the square of the text."""
    sentences = list(dict.fromkeys(sentences_of(text, encoding)))
    bags = [set(words_of(sentence)) for sentence in sentences]
    sizes = [math.log(len(bag) + 2) for bag in bags]
    links = [array("d", [0]) * len(bags) for _ in bags]
    current.progress(0, "comparing sentences")
    for a, b in combinations(range(len(bags)), 2):
        links[a][b] = links[b][a] = len(bags[a] & bags[b]) / (sizes[a] + sizes[b])

    totals, ranks = [sum(row) or 1 for row in links], [1.0] * len(bags)
    for done in range(ROUNDS):
        current.progress(0.3 + 0.7 * done / ROUNDS, "ranking")
        shares = [rank / total for rank, total in zip(ranks, totals, strict=True)]
        ranks = [1 - DAMPING + DAMPING * sum(map(mul, row, shares)) for row in links]
    best = sorted(range(len(ranks)), key=lambda index: -ranks[index])[:length]
    return [sentences[index] for index in sorted(best)]


def _word_counts(sentences: list[str]) -> Counter[str]:
    return Counter(word for sentence in sentences for word in words_of(sentence))
