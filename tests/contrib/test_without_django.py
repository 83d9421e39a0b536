import json

from tests.contrib.host import FILE
from tests.docs.manual import blocks
from tests.harness import Installation

VISIT = """
import asyncio, json, time
import tasks, views

task_id = views.flask_app.test_client().post("/sums").json["id"]
tasks.add.AsyncResult(task_id).get(timeout=60)
tasks.celery_app.backend._cache.clear()
print(json.dumps([asyncio.run(views.read_sum(task_id)), time.strftime("%z")]))
"""


def test_the_recipe_for_flask_and_fastapi(servers, tmp_path):
    for block in blocks("celery-without-django.md", "python"):
        (tmp_path / FILE.match(block)[1]).write_text(block)
    with Installation(servers) as site:
        env = {"PYTHONPATH": tmp_path, "SHUNTER_DATABASE_URL": site.database_url, "TZ": "NPT-5:45"}
        site.dispatcher()
        site.worker("worker", env=env)
        visit = site.python("-c", VISIT, env=env)
        assert visit.returncode == 0, visit.stderr + site.logs()
        assert json.loads(visit.stdout) == [{"sum": 42}, "+0545"]
