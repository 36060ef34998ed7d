"""WDL for taskberth, through miniwdl. It translates; the executor schedules, hashes and launches.

miniwdl imports `hooks` and `container` under every backend, so those two import the rest only once
the taskberth backend is chosen.
"""
