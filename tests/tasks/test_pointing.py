"""Ways to train, example files and the shipped models."""

import json
from pathlib import Path

import numpy as np
import pytest

import ptr_fast as pf
from ptr_fast.cli.main import main
from ptr_fast.tasks import task_named
from ptr_fast.tasks.pointing import PointingTask
from ptr_fast.train import train

TINY = {"hidden_size": 16, "encoder": "lstm", "relative": 0, "glimpses": 0}
HULLS = "0 0 1 0 0.5 1.5 0.5 0.5 output 1 2 3 1 \n0.25 0 1 1 0 1 output 1 2 3 1 \n"


@pytest.mark.parametrize("method", ["teacher", "own", "scheduled", "rollout", "shared"])
def test_every_method_learns_to_sort(method, tmp_path):
    task = task_named("sort", sizes=[3], method=method, batch_size=32, rate=0.03, **TINY)
    assert train(task, tmp_path, steps=70)["accuracy_percent"] > 70


def test_reinforce_shortens_tours(tmp_path):
    task = task_named("tsp", sizes=[6], method="shared", batch_size=16, rate=0.02, **TINY | {"relative": 1})
    assert (
        task.validate(task.model(), "cpu")["gap_percent"]
        > 10
        > 5
        > train(task, tmp_path, steps=200)["gap_percent"]
    )


@pytest.mark.parametrize("architecture", ["seq2seq", "seq2seq-attention"])
def test_the_baselines_train_on_one_size_only(architecture, tmp_path):
    task = task_named("sort", sizes=[3], architecture=architecture, hidden_size=16, batch_size=32, rate=0.03)
    assert train(task, tmp_path, steps=90)["accuracy_percent"] > 50
    with pytest.raises(ValueError, match="exactly 3 items"):
        task.evaluate(pf.load(tmp_path), sizes=[4])
    with pytest.raises(ValueError, match="serves only the n it is trained on"):
        task_named("hull", architecture=architecture).model()


@pytest.mark.parametrize(
    "text",
    [
        HULLS,
        "\ufeffHull of 4 points, 2024\r\n\r\n" + HULLS.upper().replace("\n", "\r\n\r\n"),
        HULLS.replace(" ", ","),
        HULLS.replace(" ", ";").replace(".", ","),
        HULLS.replace(" ", "\t").replace("3\t1", "3"),
    ],
)
def test_example_files_as_people_save_them(text, tmp_path):
    (tmp_path / "hulls.txt").write_bytes(text.encode())
    three, four = task_named("hull").read(tmp_path / "hulls.txt")
    assert three.x.tolist() == [[[0.25, 0], [1, 1], [0, 1]]] and four.x[0, 2].tolist() == [0.5, 1.5]
    assert three.answers.tolist() == four.answers.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("hull", "", "found no examples"),
        ("hull", "0 0 1 0 1 1\n", 'line 1: the word "output" is missing'),
        ("hull", HULLS + "0 0 1 output 1", "line 3: expected 2 finite numbers"),
        ("hull", "x 0 1 1 output 1 2\n" + HULLS, "line 1: could not convert"),
        ("hull", "0 0 1 1 output 0 1", "from 1 to 2"),
        ("hull", "0 0 1 1 2 0 output 1 2 2 1", "repeats a position"),
        ("tsp", HULLS, "each of the 4 items once"),
        ("delaunay", HULLS, "triples"),
    ],
)
def test_damaged_example_files(task, text, message, tmp_path):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        task_named(task).read(tmp_path / "bad.txt")


def test_a_run_outlives_the_model_it_started_from(tmp_path):
    pf.save(pf.PointerNet(1, 8), tmp_path / "first.safetensors")
    options = {"start_from": tmp_path / "first.safetensors", "sizes": [3], "batch_size": 2}
    train(task_named("sort", **options), tmp_path / "run", steps=1)
    (tmp_path / "first.safetensors").unlink()
    assert train(task_named("sort", **options), tmp_path / "run", steps=2, resume=True)["step"] == 2


def test_a_task_of_ones_own_sets_options_in_its_body_and_must_keep_the_rules(tmp_path):
    class Repeating(PointingTask):
        network = {"input_size": 1, "hidden_size": 8}  # noqa: RUF012
        sizes, batch_size = (4, 4), 7

        def answers(self, x):
            return np.zeros(x.shape[:2], int)

    assert Repeating().batch(np.random.default_rng(0))[0].shape == (7, 4, 1)
    assert Repeating(batch_size=2).batch_size == 2
    with pytest.raises(ValueError, match="break the model's rules"):
        train(Repeating(), tmp_path, steps=1)


def test_training_on_a_file_resumes_with_its_options(tmp_path, capsys):
    (tmp_path / "hulls.txt").write_text(HULLS * 10)
    data, out = ["--data", str(tmp_path / "hulls.txt")], ["--out", str(tmp_path / "run")]
    assert (
        main(
            [
                "train",
                "hull",
                *data,
                *out,
                "--steps",
                "30",
                "--hidden-size",
                "16",
                "--batch-size",
                "4",
                "--rate",
                ".03",
            ]
        )
        == 0
    )
    assert main(["train", "hull", *out, "--resume", "--steps", "60"]) == 0
    assert main(["train", "hull", *out, "--resume", "--method", "own"]) == 2
    assert "with method 'teacher', not 'own'" in capsys.readouterr().err
    (tmp_path / "moved.txt").write_text(HULLS * 10)
    assert (
        main(["train", "hull", *out, "--resume", "--data", str(tmp_path / "moved.txt"), "--steps", "61"]) == 0
    )
    (tmp_path / "moved.txt").write_text(HULLS * 9)
    assert main(["train", "hull", *out, "--resume"]) == 2
    assert "is not the data that the run" in capsys.readouterr().err
    assert main(["eval", "hull", *data, "--model", out[1], "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [(row["n"], row["instances"], row["accuracy_percent"]) for row in rows] == [
        (3, 10, 100),
        (4, 10, 100),
    ]


@pytest.mark.parametrize(
    ("name", "n", "metric", "most"),
    [
        ("sort", 10, "error_percent", 3),
        ("hull", 50, "error_percent", 15),
        ("delaunay", 10, "error_percent", 50),
        ("tsp", 20, "gap_percent", 2),
    ],
)
def test_the_shipped_models_are_small_and_good(name, n, metric, most):
    assert (Path(pf.__file__).parent / f"weights/{name}.safetensors").stat().st_size < 2e6
    assert task_named(name).evaluate(pf.load(name), sizes=[n], count=100, beam=4)[0][metric] < most


@pytest.mark.parametrize("name", ["sort", "hull", "delaunay", "tsp"])
def test_predictions_do_not_depend_on_units_or_the_batch(name):
    task, model = getattr(pf.tasks, name), pf.load(name)
    x = np.random.default_rng(0).random((6, 9, model.input_size))
    x[0, 3] = x[0, 5] if name != "tsp" else x[0, 3]
    together = task.predict(model, x)
    for points, answer in zip(x, together, strict=True):
        assert np.array_equal(task.predict(model, 1000 * points[None] + 5e6)[0], answer)
    assert [len(answer) for answer in task.predict(model, x[:, :0])] == [0] * 6 and task.predict(
        model, x[:0]
    ) == []
    assert all(len(set(group)) == len(group) for answer in together for group in np.atleast_2d(answer))


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("tsp", np.zeros((1, 4, 2)), "made for another task"),
        ("hull", np.zeros((4, 2)), r"must be \[B, n, 2\]"),
        ("hull", np.full((1, 4, 2), np.nan), "NaN"),
        ("hull", np.zeros((1, 10_001, 2)), "at most 10,000"),
    ],
)
def test_mistakes_are_named(model, inputs, message):
    with pytest.raises(ValueError, match=message):
        pf.tasks.hull.predict(pf.load(model), inputs)


def test_plain_python_arguments(tmp_path):
    hull, square = pf.tasks.hull, [(0, 0), (1, 0), (1, 1), (0, 1)]
    assert [row["n"] for row in hull.evaluate(pf.load("hull"), sizes=6, count=2)] == [6]
    assert hull.Hull(sizes=6).batch(np.random.default_rng(0))[0].shape[1] == 6
    hull.plot(tmp_path / "hull.svg", square, [0, 1, 2])
    with pytest.raises(ValueError, match="must end in"):
        hull.plot(tmp_path / "hull", square, [0, 1, 2])
    assert [file.name for file in tmp_path.iterdir()] == ["hull.svg"]
    with pytest.raises(TypeError, match="must be a network"):
        hull.predict("hull", [square])
    with pytest.raises(TypeError, match="must be a Task"):
        pf.train.train("hull", tmp_path)
