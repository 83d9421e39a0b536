import os

import dj_database_url

SECRET_KEY = "benchmark"
USE_TZ = True
INSTALLED_APPS = ["django_celery_results"]
DATABASES = {
    "default": dj_database_url.parse(os.environ["SHUNTER_DATABASE_URL"], conn_max_age=None)
}
