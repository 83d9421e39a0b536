import random
import re

from shunter import File
from shunter_examples import samples

WORDS = re.findall(r"[a-z]+", (samples.FOLDER / "yard-en.txt").read_text("utf-8"))


def prose(sentences):
    """A text of this many different sentences."""
    draw = random.Random(sentences)
    lines = (" ".join(draw.choices(WORDS, k=12)).capitalize() + "!\n" for _ in range(sentences))
    return File.new("prose.txt", "".join(lines))
