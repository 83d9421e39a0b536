"""What a local instance remembers from one start to the next."""

import secrets
from pathlib import Path
from typing import Self

import msgspec

from shunter.errors import Unavailable
from shunter_site.local.files import write_private
from shunter_site.local.ports import free_port

STATE_FILE = "secrets.json"


def _secret() -> str:
    return secrets.token_hex(32)


class State(msgspec.Struct):
    secret_key: str = msgspec.field(default_factory=_secret)
    postgres_password: str = msgspec.field(default_factory=_secret)
    rabbitmq_password: str = msgspec.field(default_factory=_secret)
    flower_password: str = msgspec.field(default_factory=_secret)
    token: str = ""
    # The operator's, kept only until a start has got far enough to show it.
    unseen_password: str = ""
    ports: dict[str, int] = {}

    @classmethod
    def load(cls, home: Path) -> Self:
        path = home / STATE_FILE
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError:
            if not (home / "postgres" / "data").exists():
                return cls()
        except msgspec.DecodeError:
            pass
        raise Unavailable(
            f"{path} is missing or damaged, and it holds the database's password. "
            "Restore it from a backup, or set SHUNTER_HOME to a new folder."
        )

    def save(self, home: Path) -> None:
        write_private(home / STATE_FILE, msgspec.json.encode(self).decode())

    def port(self, name: str, usual: int | None = None) -> int:
        """The same port as last time, while that is free."""
        self.ports[name] = free_port(self.ports.get(name, usual))
        return self.ports[name]
