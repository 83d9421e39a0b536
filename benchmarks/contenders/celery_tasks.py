import json
import os

from celery import Celery

from benchmarks import work

app = Celery("peer", broker=os.environ["SHUNTER_BROKER_URL"], backend="django-db")
app.conf.update(json.loads(os.environ["PEER_SETTINGS"]))
app.conf.update(CELERY_DB_REUSE_MAX=1_000_000)  # or it connects anew for every task
for name, function in work.KINDS.items():
    app.task(function, name=name)
