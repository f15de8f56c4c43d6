"""Every operator that has been defined, a user's own included, by name."""

from npu_emu.ops.core.op import Op


def op_classes() -> dict[str, type[Op]]:
    """A user's class takes the name from one of ours, which `ops` still exports."""
    classes = Op.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
    classes.sort(key=lambda cls: (cls.__name__, not cls.__module__.startswith("npu_emu.")))
    return {
        cls.__name__: cls
        for cls in classes
        if (cls.compute is not Op.compute or cls.kernel is not Op.kernel)
        and not cls.__name__.startswith(("_", "Elementwise"))
        and cls.__name__ != "Region"  # It only holds other operators.
    }
