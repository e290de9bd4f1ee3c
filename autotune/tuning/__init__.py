"""The coordinator that joins config, search, codegen, runner, cache and MLflow.

Nothing is imported here, so that the trial record can be read with the standard library alone.
"""
