"""Stands in for the system that takes your orders. The same hour always gives the same sales."""

import random
from collections.abc import Iterator
from datetime import datetime

PRICES_IN_CENTS = {"Kettle": 3490, "Teapot": 2250, "Mug": 690, "Green tea": 480, "Strainer": 350}
REGIONS = ("East", "North", "South", "West")


def sales_in(hour: datetime) -> Iterator[tuple[str, str, int, int]]:
    """The region, product, units and cents of each sale."""
    draw = random.Random(hour.isoformat())
    for _ in range(draw.randint(20, 60) if 8 <= hour.hour < 20 else draw.randint(0, 8)):
        product, price = draw.choice(list(PRICES_IN_CENTS.items()))
        units = draw.randint(1, 4)
        yield draw.choice(REGIONS), product, units, units * price
