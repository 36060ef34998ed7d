"""What the tests run against: a double of NVML, a real Docker daemon, a scratch user."""
