"""Applications to learn from. `shunter up` with no module loads them."""

from importlib.util import find_spec

from shunter_examples import etl, samples

__all__ = ["etl", "samples"]

# Price collection and text analysis need the `examples` extra.
HAS_EXTRA = all(map(find_spec, ("icu4py", "protego", "selectolax", "snowballstemmer")))
if HAS_EXTRA:
    from shunter_examples import prices, texts

    __all__ += ["prices", "texts"]
if all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
    from shunter_examples import embeddings

    __all__ += ["embeddings"]
