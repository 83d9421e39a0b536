from typing import Any

from django import template

from shunter.files import references

register = template.Library()


@register.filter
def files(value: Any) -> list[dict[str, Any]]:
    """The files that arguments or a result name. A template cannot look up `$file`."""
    named = {each["$file"]: each for each in references.find(value)}
    return [{**each, "id": id} for id, each in named.items() if references.is_id(id)]
