"""A job's arguments or result as HTML: text, lists, tables, files and images.

All that comes from the value is escaped. An image is the file's own download in an `<img>`, where
a browser draws only pixels.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from shunter import limits
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import shorten
from shunter.protocol import references
from shunter.protocol.references import Reference

MOST_ITEMS = 100  # of one list, table or record
MOST_COLUMNS = 30
MOST_VALUES = 2_000
MOST_CHARACTERS = 20_000  # of one text
MOST_CHARACTERS_IN_ALL = 100_000
MOST_IMAGES = 20
MOST_IMAGE_BYTES = 10 * limits.MIB

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")  # no SVG, which can hold scripts


class Rendered:
    """`html` shows the value within the limits above. `other_files` are those that it left out."""

    def __init__(self, value: Any, id: str) -> None:
        self.id = id
        self._values, self._characters, self._images = 0, 0, 0
        self._unshown = {each["$file"]: each for each in references.find(value) if _is_file(each)}
        self.html = self._render(value)
        self.other_files = [_link(file) for file in list(self._unshown.values())[:MOST_ITEMS]]
        self.more_files = len(self._unshown) - len(self.other_files)

    def _render(self, value: Any) -> SafeString:
        self._values += 1
        if _is_file(value):
            return self._file(value)
        if isinstance(value, dict) and value:
            return self._items('<dl class="facts">{}</dl>', list(value.items()), self._field)
        if isinstance(value, list) and value:
            return self._list(value)
        text = self._text(value if isinstance(value, str) else json.dumps(value))
        return format_html("<pre>{}</pre>" if "\n" in text else "{}", text)

    def _list(self, items: list[Any]) -> SafeString:
        first = items[:MOST_ITEMS]
        if all(isinstance(item, dict) and item and not _is_file(item) for item in first):
            columns = list(dict.fromkeys(name for item in first for name in item))
            if len(columns) <= MOST_COLUMNS:
                return self._table(items, columns)
        if all(isinstance(item, list) and 0 < len(item) <= MOST_COLUMNS for item in first):
            return self._table(items, [])
        return self._items(
            "<ul>{}</ul>", items, lambda item: format_html("<li>{}</li>", self._render(item))
        )

    def _table(self, rows: list[Any], columns: list[str]) -> SafeString:
        def row(item: Any) -> SafeString:
            cells = [item.get(name, "") for name in columns] if columns else item
            return format_html("<tr>{}</tr>", _joined(map(self._cell, cells)))

        names = format_html_join("", "<th>{}</th>", ([self._text(name)] for name in columns))
        head = format_html("<thead><tr>{}</tr></thead>", names) if columns else ""
        return self._items('<table class="table">{1}<tbody>{0}</tbody></table>', rows, row, head)

    def _cell(self, value: Any) -> SafeString:
        return format_html("<td>{}</td>", self._render(value))

    def _field(self, pair: tuple[str, Any]) -> SafeString:
        name, value = pair
        return format_html("<dt>{}</dt><dd>{}</dd>", self._text(name), self._render(value))

    def _items(
        self, frame: str, items: list[Any], render: Callable[[Any], SafeString], *rest: str
    ) -> SafeString:
        shown = [render(item) for item in items[:MOST_ITEMS] if self._has_room()]
        html = format_html(frame, _joined(shown), *rest)
        if left := len(items) - len(shown):
            return format_html('{}<p class="muted">And {} more.</p>', html, f"{left:,}")
        return html

    def _has_room(self) -> bool:
        return self._values < MOST_VALUES and self._characters < MOST_CHARACTERS_IN_ALL

    def _text(self, text: str) -> str:
        text = shorten(text, MOST_CHARACTERS if self._has_room() else 200)
        self._characters += len(text)
        return text

    def _file(self, file: Reference) -> SafeString:
        self._unshown.pop(file["$file"], None)
        is_image = file["name"].lower().endswith(_IMAGES) and file["size"] <= MOST_IMAGE_BYTES
        if not is_image or self._images == MOST_IMAGES:
            return _link(file)
        self._images += 1
        # With `hx-preserve`, a refresh of the page does not fetch it again.
        image = '<img id="{}-image-{}" hx-preserve src="{}" alt="" loading="lazy">{}'
        return format_html(image, self.id, self._images, _url(file), _link(file))


def _is_file(value: Any) -> bool:
    return references.is_reference(value) and references.is_id(value["$file"])


def _url(file: Reference) -> str:
    return reverse("shunter:file", args=[file["$file"]])


def _link(file: Reference) -> SafeString:
    link = '<a href="{}" download>{}</a> <span class="muted nowrap">{}</span>'
    return format_html(link, _url(file), shorten(file["name"], 200), format_bytes(file["size"]))


def _joined(parts: Iterable[SafeString]) -> SafeString:
    return format_html_join("", "{}", ([part] for part in parts))
