import multiprocessing
import os
import random
import time
from functools import partial

import click

from benchmarks.contenders.ours import Shunter
from benchmarks.racing import race, runs_option, show
from shunter_examples import embeddings
from tests.harness import Servers

CHUNK = 64
WARM_UP = 8 * CHUNK
WORDS = (
    *("the", "train", "leaves", "a", "yard", "with", "heavy", "freight", "before", "dawn"),
    *("and", "every", "wagon", "is", "counted", "by", "its", "tired", "driver", "again"),
)


def sentences(count):
    draw = random.Random(1)
    return [" ".join(draw.choices(WORDS, k=draw.randint(8, 40))) for _ in range(count)]


def as_jobs(count, site):
    def embed(texts):
        batch = embeddings.embed.submit_many({"text": text} for text in texts)
        shunter.wait_for_batch(batch)

    shunter = Shunter(site)
    site.worker(embeddings.__name__, slots=None)
    embed(sentences(WARM_UP))
    texts, start = sentences(count), time.perf_counter()
    embed(texts)
    seconds = time.perf_counter() - start
    assert shunter.stored() == WARM_UP + count
    return count / seconds


def by_hand(count, site):
    def embed(texts):
        for first in range(0, len(texts), CHUNK):
            embeddings.embed(texts[first : first + CHUNK])

    embed(sentences(WARM_UP))
    texts, start = sentences(count), time.perf_counter()
    embed(texts)
    return count / (time.perf_counter() - start)


def on_each_core(count, site):
    def embed(texts):
        chunks = [texts[first : first + CHUNK] for first in range(0, len(texts), CHUNK)]
        pool.map(_embed, chunks, chunksize=1)

    with multiprocessing.get_context("spawn").Pool(initializer=_use_one_thread) as pool:
        embed(sentences(WARM_UP))
        texts, start = sentences(count), time.perf_counter()
        embed(texts)
        return count / (time.perf_counter() - start)


def _use_one_thread():
    os.environ["OMP_NUM_THREADS"] = "1"
    _embed(sentences(CHUNK))


def _embed(texts):
    return embeddings.embed(texts)


@click.command()
@click.option("--texts", default=2_000, show_default=True)
@runs_option
def command(texts, runs):
    """Single texts embedded in chunks, beside the same model batched by hand."""
    entrants = {
        "Shunter": partial(as_jobs, texts),
        "A script": partial(by_hand, texts),
        "A script with a process on each core": partial(on_each_core, texts),
    }
    with Servers() as servers:
        show("Texts a second", race(servers, entrants, runs))
