"""Every rewrite of a single node, in the order in which they are tried.

To add one, write a function of a `Site`, put its `Rule` in one of these lists, and give it a case
in tests/editing/adapting/test_equivalence.py. It must hold for every input that the new file
accepts.
"""

from npu_emu.editing.rewrites import (
    attributes,
    control_flow,
    device_nodes,
    expansions,
    folding,
    formulas,
    functions,
    indexing,
    recurrent,
    resize,
    selection,
    windows,
)

RULES = (
    *folding.RULES,
    *expansions.RULES,
    *control_flow.RULES,
    *recurrent.RULES,
    *formulas.RULES,
    *device_nodes.RULES,
    *attributes.RULES,
    *indexing.RULES,
    *windows.RULES,
    *resize.RULES,
    *selection.RULES,
    *functions.RULES,
)
