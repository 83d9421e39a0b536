"""A project's default storage is often published as its media, so what goes there is encrypted.

Each file has a key of its own, which only the database holds. The cipher is AES in counter mode: it
keeps a file's size, and lets a reader start anywhere.
"""

import io
import secrets
from typing import IO, Any

from django.conf import settings

_BLOCK = 16


def new_key() -> str:
    """Empty for a storage that is known to be private."""
    return "" if getattr(settings, "SHUNTER_STORAGE_IS_PRIVATE", False) else secrets.token_hex(32)


def through(key: str, source: IO[bytes]) -> IO[bytes]:
    """Reads plain bytes as encrypted ones, or the reverse. `source` must be at its start."""
    return io.BufferedReader(_Ciphered(bytes.fromhex(key), source)) if key else source


class _Ciphered(io.RawIOBase):
    def __init__(self, key: bytes, source: IO[bytes]) -> None:
        self._key, self._source = key, source
        self._start_at(0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._cipher.update(self._source.read(len(buffer)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seekable(self) -> bool:
        return self._source.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._source.seek(offset, whence)
        self._start_at(self._source.tell())
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._source.close()
        super().close()

    def _start_at(self, position: int) -> None:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        counter = modes.CTR((position // _BLOCK).to_bytes(_BLOCK))
        self._cipher = Cipher(algorithms.AES(self._key), counter).encryptor()
        self._cipher.update(bytes(position % _BLOCK))
        self._position = position
