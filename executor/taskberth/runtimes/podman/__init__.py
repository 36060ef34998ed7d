"""The Podman runtime: the Docker runtime, over a Podman service."""
