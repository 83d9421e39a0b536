"""The rules for new API tokens."""

from shunter.errors import InvalidInput
from shunter_jobs.models import Account, Token
from shunter_jobs.queries import access

MOST_TOKENS = 100


def check_new(user: access.User, name: str) -> None:
    """Call it in the transaction that makes the token. A form that is sent twice then makes one."""
    Account.objects.select_for_update().get_or_create(user=user)
    tokens = Token.objects.filter(user=user)
    if tokens.filter(name=name).exists():
        raise InvalidInput(
            f"There is a token called “{name}” already, and it cannot be shown again. "
            "Revoke it, or choose another name."
        )
    if tokens.count() >= MOST_TOKENS:
        raise InvalidInput(f"A user can have {MOST_TOKENS} tokens. Revoke one first.")
