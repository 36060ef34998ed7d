# The image of examples/kmers. One image serves every profile: CuPy on a GPU, NumPy on CPUs.
#
#   docker build --tag taskberth-kmers:1 containers/kmers
FROM python:3.15-slim

COPY requirements.txt /opt/kmers/
RUN pip install --no-cache-dir --requirement /opt/kmers/requirements.txt

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
