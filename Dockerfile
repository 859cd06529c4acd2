# Targets: cpu and cuda serve and run batch jobs; train also trains and draws reports.
#   docker build --target cpu -t latentd:0.1.0-cpu .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS source
RUN python3 -m venv --without-pip /opt/latentd
COPY . /source
WORKDIR /source
# Each stage installs pinned wheels alone, so no compiler is needed. The images get no pip.
ENV INSTALL="python3 -m pip --python /opt/latentd/bin/python install --no-cache-dir --only-binary :all: --constraint constraints.txt"

FROM source AS cpu-packages
RUN $INSTALL ".[cpu,otel]" && scripts/prune_environment.sh /opt/latentd

# CUDA and cuDNN come as wheels. The node brings the driver.
FROM source AS cuda-packages
RUN $INSTALL ".[gpu,otel]" && scripts/prune_environment.sh /opt/latentd

FROM source AS train-packages
RUN $INSTALL ".[cpu,train]"

FROM ${BASE} AS runtime
# Everything that is written goes under /tmp, so the root file system can be read-only.
ENV PATH=/opt/latentd/bin:$PATH HOME=/tmp USER=latentd LATENTD_HOST=0.0.0.0 LATENTD_ADMIN_PORT=9090
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["latentd"]

FROM runtime AS train
COPY --from=train-packages /opt/latentd /opt/latentd
CMD ["--help"]

FROM runtime AS serving
EXPOSE 9000 8080 9090
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['LATENTD_ADMIN_PORT'])); c.request('GET', '/v2/health/ready'); assert c.getresponse().status == 200"]
CMD ["serve", "/models"]

FROM serving AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-packages /opt/latentd /opt/latentd

FROM serving AS cpu
COPY --from=cpu-packages /opt/latentd /opt/latentd
