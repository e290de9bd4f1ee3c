"""A generator process whose stagger_k forgets to rotate: every K block reads the first one."""

from autotune.codegen import ir, rules, server


def stagger_k(body, cube):
    return ir.rewrite_hooks(body, "k_order", lambda position, full: position * 0)


rules.DATA_FLOW = tuple(stagger_k if rule is rules.stagger_k else rule for rule in rules.DATA_FLOW)
server.main()
