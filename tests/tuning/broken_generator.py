"""Set-ups for a generator process, each with one bug planted in stagger_k."""

from autotune import codegen
from autotune.child import Child, Children
from autotune.space import Rule


def install(monkeypatch, setup):
    monkeypatch.setattr(codegen, "_generators", Children(lambda: Child(setup, {})))


def forgets_to_rotate():
    """Every K block reads the first one."""
    _replace(lambda ir, body: ir.rewrite_hooks(body, "k_order", lambda position, _: position * 0))


def raises():
    _replace(lambda ir, body: {}["l0C"])


def _replace(change):
    codegen._load_apache_tvm()
    from autotune.codegen import ir, rules

    rules.PASSES[Rule.stagger_k] = rules.DATA_FLOW, lambda body, cube: change(ir, body)
