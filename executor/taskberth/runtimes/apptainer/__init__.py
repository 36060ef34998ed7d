"""The Apptainer runtime, which also drives Singularity."""
