"""`precast.backend`, under ONNX's own test runner."""

import re
import unittest
import warnings

import numpy as np
import onnx
import pytest
from models import COMMANDS, DIGITS, IMAGES

import precast
from precast import backend


def test_a_model_takes_a_list_a_dict_or_a_lone_array() -> None:
    model = onnx.load(DIGITS)
    prepared = backend.prepare(model)
    for inputs in ([IMAGES], {"image": IMAGES}, IMAGES):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["digit"].tolist() == list(range(10))  # type: ignore[call-overload]
    assert backend.run_model(model, [IMAGES])[1].shape == (10, 10)
    with pytest.raises(precast.InputError, match="2 inputs"):
        prepared.run([IMAGES, IMAGES])


def test_a_node_runs_by_itself() -> None:
    node = onnx.helper.make_node("Unsqueeze", ["x", "axes"], ["y"])
    assert backend.run_node(node, [np.ones(2, np.int8), np.array([-1])])[0].tolist() == [[1], [1]]
    node = onnx.helper.make_node("Clip", ["x"], ["y"], max=1.0)
    assert backend.run_node(node, [np.array([3], np.float32)], opset_version=10)[0].tolist() == [1]


def test_it_says_what_it_supports() -> None:
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.is_compatible(DIGITS) and not backend.is_compatible(COMMANDS / "unsupported.onnx")


@pytest.mark.ecosystem
def test_onnxs_runner_passes_cases_that_need_values_fixed_or_narrow_types() -> None:
    import onnx.backend.test

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = onnx.backend.test.BackendTest(backend.Backend, __name__).test_cases[
            "OnnxBackendNodeModelTest"
        ]
    wanted = re.compile(
        r"test_(reduce_sum_keep|unsqueeze_t|squeeze|top_k_s|cast_(INT4|FLOAT_to_(INT|BF))).*_cpu"
    )
    result = unittest.TestResult()
    unittest.TestSuite(cases(name) for name in dir(cases) if wanted.fullmatch(name)).run(result)
    assert (result.errors, result.failures, result.skipped) == ([], [], []) and result.testsRun >= 12
