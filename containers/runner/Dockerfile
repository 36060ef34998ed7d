# taskberth for CI jobs that run in a container. See docs/ci-runners.md. From the repository's root:
#
#   docker build --tag taskberth-runner --file containers/runner/Dockerfile .
ARG BASE=python:3.15-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md /source/
COPY executor /source/executor
COPY plugins /source/plugins
RUN python3 -m venv /opt/taskberth && /opt/taskberth/bin/pip install --no-cache-dir /source

FROM ${BASE}
COPY --from=build /opt/taskberth /opt/taskberth
# Last on PATH, so that `python3` stays the base image's own.
ENV PATH=$PATH:/opt/taskberth/bin
# NVIDIA's toolkit mounts NVML for "utility", and CUDA for "compute".
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# No entrypoint: CI services start their own shell.
CMD ["taskberth", "doctor"]
