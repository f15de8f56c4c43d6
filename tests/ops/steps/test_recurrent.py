"""The roundings of LSTM and GRU against a loop in NumPy."""

import numpy as np
import pytest

from npu_emu.target.readings import READINGS
from tests.support.nodes import Stored, one_node
from tests.support.steps import Half, assert_takes_steps, halves, load, under

pytestmark = pytest.mark.optimised

X, HIDDEN = halves(6, 5, 4), 8


def same(x):
    return x


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def weights(gates):
    shapes = (1, gates * HIDDEN, 4), (1, gates * HIDDEN, HIDDEN), (1, 2 * gates * HIDDEN)
    return [halves(*shape, scale=0.5) for shape in shapes]


def layer(op_type, gates, chip, reading, **attributes):
    network, inputs = one_node(op_type, 17, X, *map(Stored, weights(gates)), **attributes)
    model = load(network, chip)
    return (under(READINGS[reading], model) if reading else model)(inputs)["out0"][:, 0]


def sums(gates, x, state):
    w, r, b = (each[0].astype(float) for each in weights(gates))
    parts = zip((x.astype(float), state), (w, r), np.split(b, 2))
    return [np.split(rows @ matrix.T + bias, gates, -1) for rows, matrix, bias in parts]


def lstm(h, inner, sigmoid=sigmoid, tanh=np.tanh):
    states, c = [np.zeros((5, HIDDEN))], 0
    for x in X:
        i, o, f, g = np.add(*sums(4, x, states[-1]))
        c = inner(c * inner(sigmoid(f)) + inner(tanh(g)) * inner(sigmoid(i)))
        states.append(h(inner(sigmoid(o)) * inner(tanh(c))))
    return np.stack(states[1:])


def gru(h, state=same, gate=same):
    states = [np.zeros((5, HIDDEN))]
    for x in X:
        fed, recalled = sums(3, x, h(states[-1]))
        z, r = (gate(sigmoid(fed[at] + recalled[at])) for at in (0, 1))
        new = gate(np.tanh(fed[2] + r * gate(recalled[2])))
        states.append(state((1 - z) * new + z * states[-1]))
    return h(np.stack(states[1:]))


@pytest.mark.parametrize(
    ("chip", "reading", "rounds"),
    [
        ("310P", None, True),
        ("310B", None, True),
        ("310B", "recurrent_state_in_float32", False),
        ("910B", None, False),
        ("910B", "lstm_rounds_everywhere", True),
    ],
)
def test_an_lstm_rounds_its_gates_and_its_cell(chip, reading, rounds):
    h = Half(chip)
    expected = lstm(h, h), lstm(h, same)
    found = layer("LSTM", 4, chip, reading)
    assert_takes_steps(found, *expected[:: 1 if rounds else -1], share=0.05)


def test_the_lstm_of_a_310_has_an_fp16_exponential():
    h = Half("310")

    def tanh(x):
        decay = h(np.exp(h(-2 * abs(x))))
        return np.sign(x) * (1 - decay) / (1 + decay)

    steps = lstm(h, h, lambda x: 1 / (1 + h(np.exp(h(-x)))), tanh)
    assert_takes_steps(layer("LSTM", 4, "310", None), steps, lstm(h, h), share=0.05)


@pytest.mark.parametrize("reading", [None, "gru_rounds_gates"])
def test_a_gru_rounds_its_state(reading):
    h, found = Half("910B"), layer("GRU", 3, "910B", reading, linear_before_reset=1)
    assert_takes_steps(found, gru(h, h, h if reading else same), gru(h), share=0.03)
