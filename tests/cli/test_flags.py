"""What all commands promise: no file of the user's is lost, and no flag is dropped."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.aipp import block
from tests.support.faults import step
from tests.support.oracle import make_model, normal

X = {"x": normal(1, 3, 4, 4)}


@pytest.fixture(autouse=True)
def _files(cli):
    model = make_model([step("Conv", "x w", "y")], X, weights={"w": normal(4, 3, 1, 1)})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    onnx.save(make_model([step("Unheard", "x", "y")], X), "odd.onnx")
    Path("set").mkdir()
    for name in "x.npy", "y_out.npy", "set/1.npy":
        np.save(name, X["x"])
    np.save("wanted.npy", normal(1, 4, 4, 4))
    Image.fromarray(np.full((4, 4, 3), 200, np.uint8)).save("photo.png")
    Path("aipp.cfg").write_text(block())
    Path("mix.json").write_text("{}")
    for name in "k.cfg", "n_keep_dtype.cfg", "n_record.txt", "o.onnx.data", "p_adapted.onnx":
        Path(name).write_text("y\n")
    Path("mine.py").write_text("")
    for name in "model.onnx", "detector.onnx":
        shutil.copyfile("m.onnx", name)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check m.onnx --json m.onnx", "would replace"),
        ("check m.onnx --json w.data", "would replace"),
        ("estimate m.onnx --plugin mine.py --json mine.py", "would replace"),
        ("inspect odd.onnx --input x=x.npy --json x.npy", "would replace"),
        ("run m.onnx --input y_out.npy --output .", "would replace"),
        ("compare m.onnx --input set --csv set/1.npy", "would replace"),
        ("compare m.onnx --input x.npy --expected wanted.npy --html wanted.npy", "would replace"),
        ("compare m.onnx --input x.npy --keep_dtype k.cfg --suggest_keep_dtype k.cfg", "replace"),
        ("adapt odd.onnx --input set --output q.onnx --json set/1.npy", "would replace"),
        ("quantise m.onnx --input x.npy --output x.npy", "would replace"),
        ("convert x.npy x.npy --to NC1HWC0", "would replace"),
        ("compare m.onnx --input x.npy --csv r --html ./r", "two of the outputs"),
        ("run m.onnx --input x.npy --output .", "not one that npu-emu wrote"),
        ("compare m.onnx --input x.npy --save_nodes .", "not one that npu-emu wrote"),
        ("adapt m.onnx --input x.npy --output n.onnx", "n_keep_dtype.cfg: the file"),
        ("adapt m.onnx --input x.npy --output o.onnx", "o.onnx.data: the file"),
        ("adapt m.onnx --input x.npy --output p", "p_adapted.onnx: the file"),
        ("quantise m.onnx --input x.npy --output n.onnx", "n_record.txt: the file"),
        ("demo --output .", "detector.onnx: the file"),
        ("compare m.onnx --input x.npy --generate 2 --float_model m.onnx", "leave out"),
        ("compare m.onnx --input x.npy --generate 2 --scale 2", "leave out"),
        ("compare m.onnx --expected wanted.npy", "no random inputs"),
        ("check m.onnx --input x.npy", "reads no inputs"),
        ("run m.onnx --modify_mixlist mix.json", "needs a mixed precision mode"),
        ("run m.onnx --hf32 conv --allow_hf32 true", "exclude each other"),
        ("run m.onnx --optypelist_for_implmode Gelu", "needs --op_select_implmode"),
        ("run m.onnx --oo_level O2", "unknown --oo_level"),
        ("adapt m.onnx --input x.npy --output q.onnx --output_type BF16", "does not take BFLOAT16"),
        ("quantise m.onnx --input x.npy --record k.cfg --output q.onnx", "takes the place"),
        ("quantise m.onnx --record k.cfg --batch_num 1 --output q.onnx", "counts samples"),
        ("quantise m.onnx --record k.cfg --scale 1 --output q.onnx", "need --input"),
        ("quantise m.onnx --input photo.png --output q.onnx", "state the model's scale"),
        (
            "quantise m.onnx --input photo.png --insert_op_conf aipp.cfg --scale 1/255 --output q",
            "the scale differs",
        ),
        ("convert x.npy y.npy --to_c0 8", "no C0 of 8"),
        ("convert x.npy y.npy --tensor other", "unknown array"),
    ],
)
def test_a_refusal_changes_no_file(cli, line, message):
    before = contents()
    status, out, err = cli(line)
    assert (status, out) == (2, "")
    assert message in err
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx --input x.npy --output out --json out/r.json",
        "compare m.onnx --input set --html set/r.html --save_nodes out --first_node y",
        "adapt m.onnx --input x.npy --output q.onnx --keep_dtype k.cfg",
        "quantise m.onnx --input x.npy --output q.onnx",
    ],
)
def test_a_second_run_replaces_the_files_of_the_first(cli, line):
    assert cli(line)[0] == 0
    first = contents()
    for name in "x.npy", "set/1.npy":
        np.save(name, 2 * X["x"])
    assert cli(line)[0] == 0
    assert contents().keys() == first.keys()


def test_one_output_does_not_replace_another(cli):
    assert cli("run m.onnx --input x.npy --output out --json out/y_out.npy")[0] == 2
    assert np.load("out/y_out.npy").shape == (1, 4, 4, 4)
