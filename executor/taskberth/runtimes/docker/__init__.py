"""The Docker runtime, which Podman's is built on."""
