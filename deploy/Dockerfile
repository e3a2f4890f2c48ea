# From the project's root: docker build -f deploy/Dockerfile -t streamfair:0.1.0 .
FROM python:3.12-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/streamfair && /opt/streamfair/bin/pip install --no-cache-dir ".[avro,protobuf,msk]"

FROM python:3.12-slim
COPY --from=build /opt/streamfair /opt/streamfair
RUN useradd --uid 10001 --no-create-home streamfair \
    && install -d -o streamfair -m 700 /var/lib/streamfair
# Compiled learners are kept beside the state, so that a restart need not compile them again.
ENV PATH=/opt/streamfair/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/streamfair/numba \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/streamfair
EXPOSE 9464
ENTRYPOINT ["streamfair"]
CMD ["run", "/etc/streamfair/monitor.toml"]
