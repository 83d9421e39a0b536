"""The files that came with an upload, and how a cell names one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from shunter.errors import InvalidInput
from shunter.parsing import typed_text
from shunter.parsing.wording import quote
from shunter.protocol.references import Reference
from shunter.protocol.spec import TypeSpec
from shunter_jobs.queries import access
from shunter_jobs.services.files import storage


class Document(NamedTuple):
    path: str
    size: int
    open: storage.Opener

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix.lower()


def file_arguments(spec: TypeSpec) -> list[str]:
    """Those that take a file or a list of files, the required ones first."""
    root = spec.schema
    names = [
        name
        for name, schema in root.get("properties", {}).items()
        if typed_text.takes_file(schema, root) or typed_text.takes_files(schema, root)
    ]
    return sorted(names, key=lambda name: name not in root.get("required", ()))


class Documents:
    """Nothing is stored until `store` is called."""

    def __init__(self, documents: Iterable[Document], owner: access.User, folder: str = "") -> None:
        """`folder` is that of the table whose cells name them."""
        self._by_path = {each.path: each for each in sorted(documents, key=_natural_order)}
        self._owner, self._folder = owner, folder
        self._references: dict[str, Reference] = {}
        self.by_id: dict[str, Document] = {}  # those that `reference` has been asked for

    def __iter__(self) -> Iterator[Document]:
        return iter(self._by_path.values())

    def __len__(self) -> int:
        return len(self._by_path)

    def named(self, text: str) -> list[Document]:
        """Those with this path, or else with a path that ends so in any letter case."""
        if text in self._by_path and not self._folder:
            return [self._by_path[text]]
        path = unicodedata.normalize("NFC", text.strip()).replace("\\", "/").removeprefix("./")
        for whole in (f"{self._folder}/{path}", path):
            if whole in self._by_path:
                return [self._by_path[whole]]
        return self._by_ending.get(_loosely(path), [])

    def find(self, text: str) -> Document:
        match self.named(text):
            case [document]:
                return document
            case [first, second, *_]:
                raise InvalidInput(
                    f"{quote(text)} could be {quote(first.path)} or {quote(second.path)}. "
                    "Give its folder too."
                )
        raise InvalidInput(
            f"no file called {quote(text)} came with this upload. Check the name, and upload "
            "the table together with its files."
        )

    def reference(self, document: Document) -> Reference:
        if document.path not in self._references:
            with document.open() as source:
                reference = storage.reference_for(source, document.path, self._owner.pk)
            if reference["size"] != document.size:
                raise InvalidInput("its size is not as the ZIP states it. Make the ZIP again.")
            self._references[document.path] = reference
            self.by_id[reference["$file"]] = document
        return self._references[document.path]

    def unused(self) -> list[Document]:
        return [each for each in self if each.path not in self._references]

    def store(self, ids: Iterable[str]) -> None:
        """Those of these files that came with the upload."""
        documents = [self.by_id[id] for id in sorted(ids) if id in self.by_id]
        if documents:
            storage.check_room(self._owner, "The upload", sum(each.size for each in documents))
        files = ((self._references[each.path], each.open) for each in documents)
        storage.store_many(files, self._owner.pk)

    @cached_property
    def _by_ending(self) -> dict[str, list[Document]]:
        found = defaultdict(list)
        for document in self:
            parts = _loosely(document.path).split("/")
            for start in range(len(parts)):
                found["/".join(parts[start:])].append(document)
        return found


def _loosely(path: str) -> str:
    """Without what a reader cannot see, such as a no-break space, or what Windows ignores."""
    return unicodedata.normalize("NFKC", path).casefold()


def _natural_order(document: Document) -> list[str | int]:
    """As a file manager lists them: 2.txt before 10.txt."""
    parts = re.split(r"([0-9]+)", document.path.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
