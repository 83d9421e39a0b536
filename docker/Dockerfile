# One image for every part. Build it from the top folder: docker build -f docker/Dockerfile .
FROM python:3.11-slim-bookworm AS build

WORKDIR /source
COPY . .
RUN python -m venv /opt/shunter \
    && /opt/shunter/bin/pip install --no-cache-dir --constraint requirements.lock '.[examples,oidc,s3]'

FROM python:3.11-slim-bookworm

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home --home-dir /app shunter \
    && install -d -o shunter -g shunter -m 700 /var/lib/shunter /var/lib/shunter/files
COPY --from=build /opt/shunter /opt/shunter

ENV PATH=/opt/shunter/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SHUNTER_HOME=/var/lib/shunter
USER 10001:10001
# Workers find job modules here.
WORKDIR /app
EXPOSE 8000
# Each part has a health check of its own, in compose.yaml.
ENTRYPOINT ["shunter"]
CMD ["--help"]
