"""Nextflow on taskberth: `process.executor = 'taskberth'`, and `taskberth run` for .nf files.

The Groovy in jvm/ runs inside Nextflow and only passes tasks and results. It starts one Python
process for the run, `server`, which makes every decision.
"""
