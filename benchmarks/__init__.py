"""Times npu_emu beside its peers. docs/performance.md gives the method and the figures."""
