import pytest

from npu_emu.checks.data.dump_names import NodeNames, dump_name

NODES = [
    "/a/Conv",
    "/a/Conv_1",
    "/a/Relu",
    "fc",
    "fc_add",
    "Pow_3",
    "Mul_9",
    "Add_1",
    "Add_12",
    "7",
]


@pytest.mark.parametrize("spelling", [str, dump_name])
@pytest.mark.parametrize(
    ("name", "nodes", "gives_last"),
    [
        ("/a/Conv_1", "/a/Conv_1", True),
        ("fc_add", "fc_add", True),
        ("/a/Conv_Conv2D", "/a/Conv", True),
        ("/a/Conv_1_Conv2DTranspose", "/a/Conv_1", True),
        ("PartitionedCall_/a/Conv_1_Conv2D_87", "/a/Conv_1", True),
        ("PartitionedCall_/a/Conv_Conv2D_86/a/Relu", "/a/Conv /a/Relu", True),
        ("PartitionedCall_/a/Conv_Conv2D_867_add", "/a/Conv 7", True),
        ("Add_12/LayerNorm", "Add_12", True),
        ("Mul_9/Gelu", "Mul_9", True),
        ("Pow_3/Square", "Pow_3", True),
        ("Pow_3/SquareAdd_1Mul_9/Muls", "Pow_3 Add_1 Mul_9", True),
        ("trans_Cast_4Add_1trans_TransData_5", "Add_1", True),
        ("/a/Conv_fixpipe/a/Relu", "/a/Conv /a/Relu", True),
        ("Pow_3/Gelu", "Pow_3", False),
        ("/a/Conv_Conv2D_ub_fusion", "/a/Conv", False),
        ("trans_Cast_46trans_TransData_47", "", False),
        ("/a/Conv_2", "", False),
        ("Add_13", "", False),
        ("/b/a/Relu", "", False),
        ("PartitionedCall_/a/Conv_2_Conv2D_87", "", False),
        ("", "", False),
    ],
)
def test_the_nodes_inside_a_name(spelling, name, nodes, gives_last):
    members = NodeNames(NODES).members(spelling(name))
    assert (list(members.nodes), members.gives_last) == (nodes.split(), gives_last)


@pytest.mark.parametrize("spelling", [str, dump_name])
@pytest.mark.parametrize(
    ("name", "nodes", "gives_last"),
    [
        ("/a/Conv_1@", "/a/Conv_1", True),
        ("/a/Conv_Conv2D@", "/a/Conv", True),
        ("PartitionedCall_/a/Conv_Conv2D_86@/a/Relu@", "/a/Conv /a/Relu", True),
        ("fc@7@", "fc 7", True),
        ("Add_12@/LayerNorm", "Add_12", True),
        ("Pow_3/Gelu@", "Pow_3", False),
        ("/a/Conv@_ub_fusion", "/a/Conv", False),
        ("/a/Conv_2@", "", False),
    ],
)
def test_the_nodes_inside_a_name_with_a_gear(spelling, name, nodes, gives_last):
    members = NodeNames(NODES).members(spelling(name.replace("@", "_ascend_mbatch_batch_12")))
    assert (list(members.nodes), members.gives_last) == (nodes.split(), gives_last)


def test_a_file_name_that_two_nodes_share_stands_for_neither():
    names = NodeNames(["a/b", "a.b"])
    assert (names.node("a_b"), names.node("a.b")) == (None, "a.b")
