"""Values of NumPy and pandas as Python's own, without importing either."""

import sys
from typing import Any

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote


def to_python(value: Any) -> Any:
    """Any other value is returned itself."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return None
    if pandas and isinstance(value, pandas.Series):
        return _series(value, pandas)
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "mMV" and value.ndim:
            return list(value)
        if value.dtype.names:
            return {name: value[name] for name in value.dtype.names}
        if value.dtype.kind in "mM":
            return _time(value[()], numpy)
    if not hasattr(type(value), "tolist") or isinstance(value, memoryview):
        return value
    listed = value.tolist()
    if type(listed) is type(value):
        raise InvalidInput(f"a {type(value).__name__} has more digits than JSON. Use a float.")
    return listed


def _series(series: Any, pandas: Any) -> object:
    labels = series.index
    is_unlabelled = isinstance(labels, pandas.RangeIndex) and labels.name is None
    if is_unlabelled and labels.equals(pandas.RangeIndex(len(series))):
        return series.tolist()
    if not labels.is_unique:
        raise InvalidInput("a Series has one label twice. Make them unique, or use .tolist().")
    return dict(series.items())


def _time(value: Any, numpy: Any) -> object:
    """`item` gives a bare count for whatever Python's own types cannot hold."""
    if not isinstance(native := value.item(), int):
        return native
    if numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        rounded = value.astype(f"{value.dtype.kind}8[us]")
        if rounded == value:
            return rounded.item()
    if value.dtype.kind == "M":
        return str(value)
    raise InvalidInput(f"{quote(value)} is no whole number of microseconds. Use a number.")
