import numpy as np
import pytest

from npu_emu import NpuEmuError
from npu_emu.checks.data.records import Record, format_records, read_records

GOOD = 'record { key: "a" value { scale_d: 0.5 offset_d: -14 scale_w: 0.25 offset_w: 0 } }\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "r.txt").write_bytes(text.encode())
        return read_records(tmp_path / "r.txt")

    return read


def test_amcts_fields_as_windows_saves_them(read):
    more = 'shift_bit: 1 skip_fusion: true dst_type: "INT8" scale_w: 2 offset_w: 0 }'
    [(name, record)] = read("\ufeff# key\r\n" + GOOD.replace("}", more, 1)).items()
    assert (name, record.place[-13:]) == ("a", "r.txt, line 2")
    assert record == Record(0.5, -14, (0.25, 2), True, record.place)


def test_any_name_and_every_digit_come_back(read):
    name, scale = 'key "卷积"\n#}', float(np.float32(1 / 3))
    [(key, record)] = read(format_records({name: Record(scale, 3, (scale,))})).items()
    assert (key, record.scale_d, record.offset_d, record.scale_w) == (name, scale, 3, (scale,))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "nan", "scale_d is nan"),
        ("0.5", "0,5", "5"),
        ("0.25", "-1", "scale_w is -1"),
        ("-14", "200", "not an int8"),
        ("-14", "1.5", "1.5"),
        ("offset_w: 0", "offset_w: 1", "offset_w must be 0"),
        ("offset_w: 0", "offset_w: [0, 0]", "2 of offset_w"),
        ("offset_w: 0", "scale_d: 1", "multiple"),
        ("offset_w: 0", 'wts_type: "INT4"', "INT4"),
        ("offset_w: 0", "tensor_balance_factor: 2", "not modelled"),
        ("offset_w", "ofset_w", "ofset_w"),
        ("scale_d: 0.5", "", "lacks scale_d"),
        ('"b"', '"a"', "two records"),
        ("} }", "}", ""),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, message):
    with pytest.raises(NpuEmuError, match=f"r.txt, line 2: .*{message}"):
        read(GOOD + GOOD.replace('"a"', '"b"').replace(old, new))


def test_an_empty_file_is_refused(read):
    with pytest.raises(NpuEmuError, match="holds no record"):
        read("")
