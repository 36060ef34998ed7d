"""Slurm in place of the ledger. scheduler.py tells how the parts fit."""
