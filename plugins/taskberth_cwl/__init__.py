"""CWL through cwltool, which loads documents, evaluates them and collects outputs.

This package translates each job of a CommandLineTool into a call of taskberth's executor.
"""
