import re

import pytest

from shunter import Fail, File, JobFailed
from shunter.client.backend import using
from shunter_examples import samples, texts
from tests.examples.prose import prose
from tests.harness import eventually

SENTENCES = {
    texts.frequencies: [200, 1_000, 3_000, 6_000, 12_000],
    texts.summary: [30, 60, 120, 200, 300, 420, 600],
}


def text(content, encoding="utf-8"):
    return File.new("text.txt", content.encode(encoding))


def sample(language):
    return File(samples.FOLDER / f"yard-{language}.txt")


@pytest.mark.parametrize(
    ("content", "words", "commonest"),
    [
        ("The cat's hat. THE end", 5, "the"),
        ("Cafe\u0301 ou café ?", 3, "café"),
        ("हिन्दी भाषा है। हिन्दी", 4, "हिन्दी"),
        ("车站很大。我们离开车站。", None, "车站"),
        ("猫が好きです。猫は寝る。", None, "猫"),
        ("ภาษาไทยและภาษาอังกฤษ", 5, "ภาษา"),
    ],
)
def test_words_are_found_in_any_script(content, words, commonest):
    result = texts.frequencies(text(content))
    assert result["commonest"][0] == (commonest, 2)
    assert words in (None, result["words"])


def test_ngrams_stay_within_a_sentence_and_cross_wrapped_lines():
    result = texts.frequencies(text("Mr. Hill\r\nwaits. Mr. Hill waits.\r\n\r\nEnd"), n=3)
    assert result["ngrams"] == [("mr hill waits", 2)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "utf-8-sig"])
def test_another_encoding_gives_the_same_result_or_a_clear_error(encoding):
    for content in (sample("de").read_text(), "Plain words."):
        saved, expected = text(content, encoding), texts.frequencies(text(content))
        assert texts.frequencies(saved, encoding=encoding) == expected
        if encoding == "utf-8-sig" or saved.read_bytes() == content.encode():
            assert texts.frequencies(saved) == expected
        else:
            with pytest.raises(Fail, match="Give its `encoding`"):
                texts.frequencies(saved)


def test_an_empty_text_and_an_unknown_encoding_are_named():
    with pytest.raises(Fail, match="has no words"):
        texts.summary(text(" ... "))
    with pytest.raises(Fail, match="no encoding 'ansi2'"):
        texts.summary(text("Words."), encoding="ansi2")


def test_the_summary_is_the_sentence_that_the_others_share_most_with():
    content = "Trains are long. Cats sleep. Long trains need long tracks. Tracks need repair."
    assert texts.summary(text(content), length=1) == ["Long trains need long tracks."]


def test_similarity_is_the_cosine_of_word_counts():
    assert texts.similarity(text("a b"), text("B c")) == 0.5
    assert texts.similarity(sample("en"), sample("en")) == 1
    assert texts.similarity(sample("en"), sample("zh")) == 0


def power_of(growth):
    if growth.startswith("exponential"):
        return float("inf")
    named = {"constant": 0, "linear": 1}
    return named[growth] if growth in named else float(re.findall(r"[\d.]+", growth)[0])


def is_discovered(powers):
    return 0.7 <= powers[texts.frequencies] <= 1.3 and powers[texts.summary] >= 1.6


@pytest.fixture(scope="module")
def powers(shared_installation):
    """The powers of size that time was found to grow with, by a worker that stays for the tests."""
    site = shared_installation
    worker = site.worker("shunter_examples.texts", memory="200MiB")

    def learned(runs):
        found = {each["type"]: each for each in site.client.get("estimates")}
        if all(found[kind.name]["samples"] >= runs * len(SENTENCES[kind]) for kind in SENTENCES):
            return {kind: power_of(found[kind.name]["time_growth"]) for kind in SENTENCES}
        return None

    with using(site.client):
        files = {kind: [prose(n).store() for n in sizes] for kind, sizes in SENTENCES.items()}
        for runs in range(1, 7):  # On a crowded machine, it takes more runs to see through noise.
            batches = [kind.submit_many({"text": each} for each in files[kind]) for kind in files]
            for batch in batches:
                batch.results("2m")
            if runs > 1 and is_discovered(powers := eventually(lambda runs=runs: learned(runs))):
                break
    yield powers
    worker.stop()


def test_the_estimator_discovers_each_growth_from_real_runs(powers):
    assert is_discovered(powers)


def test_a_worker_stems_a_text_and_returns_its_sentences(powers, installation):
    result = texts.stems.submit(sample("de"), "german").result("1m")
    assert {"stem": "gleis", "count": 2, "forms": ["gleis", "gleise"]} in result["stems"]
    lines = result["lines"].read_text().splitlines()
    assert (result["sentences"], len(lines), lines[2]) == (6, 6, "Die Wagen kommen ungeordnet an.")


def test_a_text_too_large_for_any_worker_is_rejected_with_an_alert(powers, installation):
    book = prose(8_000).store()
    with pytest.raises(JobFailed, match="more than the largest worker has"):
        texts.summary.submit(book).result("1m")

    again = texts.summary.submit(book)
    eventually(lambda: again.state == "rejected")
    assert again.info()["attempts"] == []
    alerts = "SELECT FROM shunter_alert WHERE kind = 'rejection' AND message LIKE '%texts.summary%'"
    eventually(lambda: installation.sql(alerts))
    assert len(texts.summary.submit(sample("en")).result("1m")) == 3
    again.cancel()
