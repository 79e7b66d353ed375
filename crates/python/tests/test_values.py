"""Strings, sequences and optionals as inputs and outputs, beside ONNX Runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from models import COMMANDS
from processes import SECONDS

import precast
import precast.onnxruntime as ours

OPSETS = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 4, "com.microsoft" : 1]>'
VALUES = COMMANDS / "values.onnx"

# What skl2onnx makes of an imputer, two encoders and a classifier whose classes have names.
PIPELINE = """(string[n, 2] columns) => (string[n] label, seq(map(string, float)) odds, string[n, 1] filled)
<int64[1] first = {0}, int64[1] second = {1}, string[1] unknown = {"none"}, int64[2] rows = {-1, 3}> {
    city = ai.onnx.ml.ArrayFeatureExtractor(columns, first)
    gaps = ai.onnx.ml.LabelEncoder<keys_strings = [""], values_int64s = [1], default_int64 = 0>(city)
    is_gap = Cast<to = 9>(gaps)
    filled = Where(is_gap, unknown, city)
    hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["none", "007", "東京"], zeros = 1>(filled)
    flat = Reshape(hot, rows)
    size = Gather<axis = 1>(columns, second)
    rank = ai.onnx.ml.CategoryMapper<cats_strings = ["S", "L"], cats_int64s = [1, 5], default_int64 = -2>(
        size)
    weight = Cast<to = 1>(rank)
    features = Concat<axis = 1>(flat, weight)
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["chat", "猫", "1.0"],
        coefficients = [9.0, 0.0, 0.0, 0.0, 0.0, 9.0, 0.0, 1.0, 0.0, 0.0, 9.0, -1.0],
        intercepts = [0.0, 0.0, 0.5]>(features)
    odds = ai.onnx.ml.ZipMap<classlabels_strings = ["chat", "猫", "1.0"]>(scores)
}"""
COLUMNS = np.array([["", "S"], ["007", "L"], ["7", "XL"], ["東京", ""], ["Zürich", "L"]])


def model(text: str) -> bytes:
    return onnx.parser.parse_model(f"{OPSETS} model {text}").SerializeToString()


def plain(value: Any) -> Any:
    """What two engines must agree on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    return list(map(plain, value)) if isinstance(value, list) else value


def check(source: bytes | Path, *runs: dict[str, Any], artifact: Path | None = None) -> None:
    theirs = onnxruntime.InferenceSession(source)
    sessions = [ours.InferenceSession(source)]
    if artifact:
        precast.compile(source, artifact)
        sessions.append(ours.InferenceSession(artifact))
    for session in sessions:
        ports = (x.get_inputs() + x.get_outputs() for x in (session, theirs))
        assert all(a.type == b.type for a, b in zip(*ports, strict=True))
        for inputs in runs:
            assert plain(session.run(None, inputs)) == plain(theirs.run(None, inputs))


def command(folder: Path, *words: str | Path) -> subprocess.CompletedProcess[str]:
    line: list[str | Path] = [sys.executable, "-m", "precast", *words]
    environment = os.environ | {"PYTHONPATH": str(Path(precast.__file__).parents[1])}
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, timeout=SECONDS)


def ramp(*shape: int) -> np.ndarray:
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def test_a_pipeline_takes_and_gives_strings(tmp_path: Path) -> None:
    runs = [{"columns": x} for x in (COLUMNS, COLUMNS.astype(object), np.asfortranarray(COLUMNS[:2]))]
    check(model(PIPELINE), *runs, artifact=tmp_path / "a.precast")
    loaded = precast.load(tmp_path / "a.precast")
    assert json.loads(loaded.metadata["precast.labels.odds"]) == ["chat", "猫", "1.0"]
    for columns in (COLUMNS.tolist(), np.char.encode(COLUMNS, "utf-8"), COLUMNS.astype("T")):
        assert loaded.run({"columns": columns})["label"].tolist() == ["chat", "猫", "1.0", "1.0", "猫"]
    assert loaded.session().submit({"columns": [["a\0", ""]]}).result()["filled"].tolist() == [["a\0"]]
    for wrong, words in [
        (np.ones((1, 2)), "does not hold strings"),
        ([["a", 7]], "does not hold strings"),
        ([[b"\xff", b""]], "cannot be read as strings"),
        (["a", "b"], r"it is string\[2\], and the model takes string\[n, 2\]"),
    ]:
        with pytest.raises(precast.InputError, match=words):
            loaded.run({"columns": wrong})


def test_every_kind_of_value_passes_through_one_artifact(tmp_path: Path) -> None:
    given = {"a": np.array(["x", "new", "cat", "y"]), "b": np.array(["x", "other", "cat", "new"])}
    check(
        VALUES,
        given | {"rows": [ramp(1, 2), ramp(3, 2), ramp(0, 2)], "bias": ramp(2)},
        given | {"rows": [ramp(2, 2)], "bias": None},
        given | {"rows": [ramp(2, 2)]},
        artifact=tmp_path / "a.precast",
    )
    loaded = precast.load(tmp_path / "a.precast")
    assert [(x.is_sequence, x.is_optional) for x in loaded.inputs[1:]] == [(0, 0), (1, 0), (0, 1)]
    assert loaded.run(given | {"rows": []})["doubled"] == []
    for rows, words in [(ramp(2, 2), "give a list"), ([ramp(2)], r'"rows\[0\]" has the wrong shape')]:
        with pytest.raises(precast.InputError, match=words):
            loaded.run(given | {"rows": rows})
    with pytest.raises(precast.InputError, match="only a tensor of numbers"):
        loaded.session().feed_back({"doubled": "rows"})


def test_sequences_of_undeclared_shapes_are_compiled_for() -> None:
    text = """(seq(float[]) x, optional(float[]) y) => (seq(float[]) longer, bool has) {
        one = Constant<value = float[1] {1}>()
        longer = SequenceInsert(x, one)
        has = OptionalHasElement(y)
    }"""
    runs = [[ramp(2, 3), ramp(3, 1)], [ramp(1, 1)] * 3, [ramp(2), ramp(1, 2, 1)]]
    check(model(text), *({"x": x} for x in runs), {"x": runs[0], "y": ramp(2)})
    loaded = precast.load(model(text))
    assert plain(loaded.run({"x": []})["longer"]) == plain([ramp(1)])
    assert plain(loaded.session().run({"x": runs[1], "y": None})["longer"]) == plain([*runs[1], ramp(1)])


def test_branches_give_strings_and_optionals() -> None:
    text = """(bool flag, float[n] x, string[n] s) => (optional(float[n]) y, seq(string[?]) words) {
        y, words = If(flag) <then_branch = yes () => (optional(float[n]) held, seq(string[?]) two) {
            held = Optional(x)
            known = Constant<value_strings = ["a", "", "b"]>()
            two = SequenceConstruct(s, known)
        }, else_branch = no () => (optional(float[n]) empty, seq(string[?]) one) {
            empty = Optional<type = float[n]>()
            one = SequenceConstruct(s)
        }>
    }"""
    given = {"x": ramp(2), "s": np.array(["b", "c"])}
    check(model(text), given | {"flag": np.array(True)}, given | {"flag": np.array(False)})


def test_the_command_reads_writes_and_verifies_them(tmp_path: Path) -> None:
    strings: dict[str, Any] = {"a": np.array(["007", "é"]), "b": np.array([b"007", b"e"])}
    rows: dict[str, Any] = {"rows[0]": ramp(1, 2), "rows[1]": ramp(2, 2).astype("d")}
    np.savez(tmp_path / "in.npz", **strings, **rows)
    given: list[str | Path] = [VALUES, "--inputs", "in.npz"]
    assert '"007"  "cat"' in command(tmp_path, "run", *given).stdout
    for out in ("out.npz", "out/"):
        assert command(tmp_path, "run", *given, "-o", out).returncode == 0
    assert (done := command(tmp_path, "verify", *given, "--expected", "out/")).returncode == 0, done.stderr
    saved = dict(np.load(tmp_path / "out.npz"))
    assert list(saved) == ["same", "chosen", "doubled[0]", "doubled[1]", "shift"]
    assert saved["chosen"].tolist() == ["007", "cat"] and saved["doubled[1]"].tolist() == [[2, 4], [6, 8]]
    sequence = onnx.SequenceProto.FromString((tmp_path / "out/output_2.pb").read_bytes())
    assert plain(onnx.numpy_helper.to_list(sequence)) == plain([ramp(1, 2) * 2, ramp(2, 2) * 2])

    inputs = strings | {"rows": [ramp(1, 2), ramp(2, 2)]}
    assert precast.verify(VALUES, inputs, expected=saved)["ok"]
    with pytest.warns(UserWarning, match="random"):
        assert precast.verify(VALUES)["ok"]
    for name, wrong, words in [("chosen", ["7", "cat"], '"7" was'), ("doubled[1]", ramp(2, 2), "[1]")]:
        assert words in precast.verify(VALUES, inputs, expected=saved | {name: wrong})["first_mismatch"]
    assert "sequence of f32[m, 2]" in str(precast.inspect(VALUES))


def test_exported_c_has_codes_and_their_table(tmp_path: Path) -> None:
    (tmp_path / "m.onnx").write_bytes(model(PIPELINE))
    assert "model_strings.h" in command(tmp_path, "export-c", "m.onnx", "-o", "c", "--dim", "n=1").stderr
    (tmp_path / "main.c").write_text(r"""#include <stdio.h>
        #include "model.h"
        #include "model_strings.h"
        int main(void) {
            MODEL_ALIGNED static uint8_t pool[MODEL_POOL0_BYTES];
            void *const pools[] = {pool};
            int32_t *in = model_input(pools, 0);
            in[0] = model_string_code("007"), in[1] = model_string_code("L");
            return model_run(pools) || puts(model_string(*(int32_t *)model_output(pools, 0))) < 0;
        }""")
    script = "cc -std=c99 -Wall -Werror -Ic main.c c/*.c && ./a.out"
    assert subprocess.check_output(script, shell=True, cwd=tmp_path, encoding="utf-8") == "猫\n"
    assert "--shape 'rows[0]=" in command(tmp_path, "export-c", VALUES, "-o", "d").stderr


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('y = RegexFullMatch<pattern = "a">(x)', "RegexFullMatch .* regular expressions"),
        ("y = com.microsoft.Tokenizer(x)", "Tokenizer .* tokenisers"),
        ("y = Cast<to = 1>(x)", "not converted to numbers"),
        ("y = Unique(x)", "can only be moved, compared and looked up"),
        ("y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1]>(x)", "looks for numbers, and is given strings"),
    ],
)
def test_other_work_on_strings_is_refused(body: str, words: str) -> None:
    with pytest.raises(precast.ModelError, match=words):
        precast.load(model(f"(string[2] x) => (float[2] y) {{ {body} }}"))


def test_attention_writes_into_caches_that_keep_their_size() -> None:
    text = """(float[4, s, 8] q, float[4, s, 8] k, float[4, 2, 6, 4] past, int32[1] held,
        int32[2, 2, 6] beams) => (float[4, s, 8] y, float[4, 2, 6, 4] keys, float[4, 2, 6, 4] values) {
        others = Neg(past)
        y, keys, values = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
            q, k, q, "", "", "", past, others, held, beams)
    }"""
    theirs, loaded = onnxruntime.InferenceSession(model(text)), precast.load(model(text))
    random = np.random.default_rng(0)
    for tokens, held in [(3, 0), (2, 3), (1, 0), (1, 4), (1, 5)]:
        shapes = {"q": (4, tokens, 8), "k": (4, tokens, 8), "past": (4, 2, 6, 4)}
        inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        given = inputs | {"held": np.array([held], "i"), "beams": random.integers(0, 2, (2, 2, 6), "i")}
        for found, expected in zip(loaded.run(given).values(), theirs.run(None, given), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(precast.InputError, match="7 tokens do not fit a cache of 6"):
        loaded.run(given | {"held": np.array([6], "i")})
