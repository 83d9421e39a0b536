"""Inputs for the examples."""

from pathlib import Path

from shunter import File, job

FOLDER = Path(__file__).parent


@job(name="examples.samples")
def samples() -> list[File]:
    """Get sample files: texts for the `texts` types, and a sheet to upload for `prices.collect`."""
    return [File(path) for path in sorted(FOLDER.iterdir()) if path.suffix in (".csv", ".txt")]
