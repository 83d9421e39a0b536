"""Three applications to learn from. `shunter up` with no module loads them."""

from shunter_examples import etl, prices, samples, texts

__all__ = ["etl", "prices", "samples", "texts"]
