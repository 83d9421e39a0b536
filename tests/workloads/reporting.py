"""A job that submits others, and one with a result of every shape."""

import base64
import time
from pathlib import Path

from shunter import File, job

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@job(name="reporting.collect", public=True)
def collect(until: str):
    publish.submit(until=until)
    image = Path(until).with_name("chart.gif")
    image.write_bytes(base64.b64decode(PIXEL))
    rows = [{"shop": "<b>North</b>", "price": 12.5}, {"shop": "South", "price": 9}]
    return {"summary": "Two shops.\nBoth answered.", "rows": rows, "chart": File(image)}


@job(name="reporting.publish")
def publish(until: str):
    while not Path(until).exists():
        time.sleep(0.05)
    raise RuntimeError("The printer is out of paper")
