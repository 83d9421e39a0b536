"""An ordinary use of each library. Each function sets up what a module would, and returns the work.

LIBRARY names the one to load. It is used at import too, unless LAZY is set.
"""

import asyncio
import inspect
import io
import json
import os
import sys
from functools import cache

from shunter import job
from tests.workloads.supervised import hold

SERVER = os.environ.get("SERVER", "")


def use_numpy():
    import numpy as np

    matrix = np.random.default_rng(1).random((300, 300))
    return lambda n: round(float(np.linalg.svd(matrix * n)[1][0]), 4)


def use_pandas():
    import pandas as pd

    sales = pd.read_csv(io.StringIO("shop,sum\nn,1\ns,2\nn,3"))
    return lambda n: (sales.groupby("shop")["sum"].sum() * n).to_dict()


def use_polars():
    import polars as pl

    sales = pl.read_csv(b"shop,sum\nn,1\ns,2\nn,3").sort("shop")
    return lambda n: sales.group_by("shop").agg(pl.col("sum").sum() * n)["sum"].sort().to_list()


def use_duckdb():
    import duckdb

    database = duckdb.connect()
    database.sql("CREATE TABLE numbers AS SELECT * FROM range(1000000)")
    return lambda n: database.sql(f"SELECT sum(range * {n}) FROM numbers").fetchall()[0][0]


def use_sklearn():
    from sklearn.cluster import KMeans
    from sklearn.datasets import make_classification
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    x, y = make_classification(2000, random_state=1)

    def work(n):
        scores = cross_val_score(
            DecisionTreeClassifier(max_depth=n, random_state=1), x, y, n_jobs=2
        )
        return [round(scores.mean(), 4), round(KMeans(n, random_state=1).fit(x).inertia_)]

    return work


def use_torch():
    import torch

    torch.cuda.is_available()
    torch.manual_seed(1)
    model, data = torch.nn.Linear(500, 500), torch.rand(500, 500)

    def work(n):
        batches = torch.utils.data.DataLoader(data, batch_size=250, num_workers=1)
        return round(sum(model(batch * n).relu().mean().item() for batch in batches), 3)

    return work


def use_onnxruntime():
    import numpy as np
    import onnx.parser
    import onnxruntime

    source = '<ir_version: 8, opset_import: ["": 17]> f (float[N,N] x) => (float[N,N] y) '
    model = onnx.parser.parse_model(source + "{ y = MatMul(x, x) }")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda n: float(session.run(None, {"x": np.full((256, 256), n, "float32")})[0][0, 0])


def use_grpc():
    import grpc

    call = grpc.insecure_channel(os.environ["GRPC_SERVER"]).unary_unary("/Text/Upper")
    return lambda n: call(b"abc" * n, timeout=30).decode()


def use_httpx():
    import httpx

    plain, client = httpx.Client(base_url=SERVER), httpx.AsyncClient(base_url=SERVER)
    plain.get("/")

    async def work(n):
        answers = await asyncio.gather(*(client.get(f"/{each}") for each in range(n)))
        return [plain.get(f"/{n}").text, *(answer.text for answer in answers)]

    return work


def use_aiohttp():
    import aiohttp

    session = cache(lambda: aiohttp.ClientSession(SERVER))

    async def work(n):
        async with session().get(f"/{n}") as answer:
            return await answer.text()

    return work


def use_boto3():
    import boto3

    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret"}
    client = boto3.client("s3", "us-east-1", endpoint_url=SERVER, **keys)

    def work(n):
        client.download_fileobj("bucket", f"key{n}", content := io.BytesIO())
        return content.getvalue().decode()

    return work


def use_sqlalchemy():
    import sqlalchemy

    engine = sqlalchemy.create_engine(os.environ["DATABASE"].replace(":", "+psycopg:", 1))

    def work(n):
        with engine.connect() as connection:
            return connection.scalar(sqlalchemy.text("SELECT :n * 2"), {"n": n})

    return work


def use_loguru():
    from loguru import logger

    logger.remove()
    logger.add(sys.stderr, format="{message}", enqueue=True)
    return lambda n: logger.info("said {}", n)


def use_structlog():
    import structlog
    from structlog.contextvars import bind_contextvars, merge_contextvars

    structlog.configure([merge_contextvars, lambda _, __, event: f"said {event['n']}"])

    def work(n):
        bind_contextvars(n=n)
        structlog.get_logger().info("")

    return work


def use_tqdm():
    from tqdm import tqdm

    return lambda n: sum(tqdm(range(100 * n), bar_format=f"said {n}"))


def use_matplotlib():
    from matplotlib import pyplot

    def work(n):
        pyplot.plot(range(n))
        pyplot.savefig(picture := io.BytesIO())
        pyplot.close()
        return len(picture.getvalue())

    return work


def use_sentry():
    import sentry_sdk

    sentry_sdk.init(SERVER.replace("//", "//key@") + "/1")
    return lambda n: bool(sentry_sdk.capture_exception(ValueError(n)))


set_up = cache(globals()[f"use_{os.environ['LIBRARY']}"])
if not os.environ.get("LAZY") and not inspect.iscoroutinefunction(set_up()):
    set_up()(1)


@job
async def use(n: int, fail: bool = False, hold_in: str = ""):
    value = set_up()(n)
    if inspect.isawaitable(value):
        value = await value
    if hold_in:
        hold(hold_in)
    if fail:
        raise ValueError("as asked")
    return value


async def main(numbers):
    print(json.dumps([await use(int(n)) for n in numbers]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
