import io
import json
import random
from pathlib import Path

import pytest
import torch

import ptr_fast as pf
from ptr_fast.cli.main import main
from ptr_fast.models.entity_memory import DESIGNS
from ptr_fast.models.entity_memory_batch import RESERVED
from ptr_fast.tasks import babi

ARCHIVE = Path(__file__).parents[4] / "shared/data/babi/babi_v1.2_en.tar.gz"
PEOPLE, PLACES = ["Ann", "Bob", "Cy", "Di"], ["hall", "yard", "attic", "shed", "barn"]
STORY = "Ann went to the hall. Bob went to the yard.\nAnn moved to the shed.\n"


def walks(seed, stories):
    rng, lines = random.Random(seed), []
    for _ in range(stories):
        where = {}
        for number in range(1, 10):
            if number % 3:
                person = rng.choice(PEOPLE)
                where[person] = rng.choice(PLACES)
                lines.append(f"{number} {person} {rng.choice(['went', 'moved'])} to the {where[person]}.\n")
            else:
                person = rng.choice(list(where))
                lines.append(f"{number} Where is {person}?\t{where[person]}\n")
    return "".join(lines)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("babi")
    (folder / "qa1_walks_train.txt").write_text(walks(0, 100))
    (folder / "qa1_walks_test.txt").write_text(walks(1, 70))
    (folder / "qa2_lies_test.txt").write_text(
        "1 Ann went to the hall.\n2 Where is Ann?\thall\n3 Where is Ann?\tmoon\n"
    )
    return folder


@pytest.fixture(scope="module")
def run(data):
    assert main(["train", "babi", "--data", str(data), "--out", str(data / "run"), "--steps", "90"]) == 0
    return str(data / "run")


def test_eval_prints_each_task_and_the_mean(data, run, capsys):
    assert main(["eval", "babi", "--data", str(data), "--model", run, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["results"] == [
        {"task": "1 walks", "questions": 210, "error_percent": 0},
        {"task": "2 lies", "questions": 2, "error_percent": 50},
        {"task": "mean", "questions": 212, "error_percent": 25},
    ]


@pytest.mark.parametrize("source", ["file", "stdin", "argument"])
def test_ask_prints_the_answer_alone(source, run, tmp_path, monkeypatch, capsys):
    (tmp_path / "story.txt").write_text(STORY)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(STORY.encode())))
    story = {"file": str(tmp_path / "story.txt"), "stdin": "-", "argument": STORY}[source]
    assert main(["ask", story, "Where is Ann?", "--model", run]) == 0
    assert capsys.readouterr() == ("shed\n", "")


def test_a_story_with_a_slash_is_no_path(run, capsys):
    assert main(["ask", f"Bob went to the yard/barn. {STORY}", "Where is Ann?", "--model", run]) == 0
    assert capsys.readouterr().out == "shed\n"


def test_ask_points_at_new_names_and_reports_them(run, capsys):
    story = "Zoe went to the hall. Zoe went to the wine cellar. Bob went to the yard."
    assert main(["ask", story, "Where is Zoe?", "--model", run, "--hops"]) == 0
    out, err = capsys.readouterr()
    assert out == "wine cellar\n"
    assert err.splitlines()[0] == "words the model never saw: Zoe, wine, cellar"
    assert [line[:6] for line in err.splitlines()[1:]] == ["hop 1:", "hop 2:", "hop 3:"]


def test_ask_says_when_the_story_lacks_the_entity(run, capsys):
    assert main(["ask", STORY, "Where is Di?", "--model", run]) == 0
    assert capsys.readouterr().err == "the story does not mention: Di\n"


def test_mistakes_are_one_line(data, run, tmp_path, capsys):
    out = ["--out", str(tmp_path / "run")]
    for command, message in [
        (["ask", "my long story.txt", "Who?", "--model", run], "No such file"),
        (["ask", STORY, "Who?", "--model", "tsp"], "the model is a PointerNet"),
        (["train", "babi", *out], "needs --data"),
        (["train", "babi", *out, "--data", str(data), "--task", "2"], "no train file for task 2"),
        (["train", "babi", *out, "--data", str(data / "qa2_lies_test.txt")], "has one story"),
        (["train", "babi", *out, "--data", str(data), "--design", "best"], "must be one of: described"),
    ]:
        assert main(command) == 2
        out_text, err = capsys.readouterr()
        assert not out_text and message in err and err.count("\n") == 1


def test_a_run_resumes_only_on_the_same_stories(tmp_path, capsys):
    command, stories = ["train", "babi", "--out", str(tmp_path / "run")], tmp_path / "qa1_walks_train.txt"
    stories.write_text(walks(0, 20))
    assert main([*command, "--data", str(tmp_path), "--steps", "1"]) == 0
    (tmp_path / "notes.txt").write_text("not a task")
    assert main([*command, "--resume"]) == 0
    stories.write_text(walks(1, 20))  # the same words
    assert main([*command, "--resume"]) == 2
    assert "is not the data that the run" in capsys.readouterr().err


def test_the_help_names_every_design(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        main(["train", "babi", "--help"])
    assert f"{', '.join(DESIGNS[:-1])} or {DESIGNS[-1]} " in capsys.readouterr().out


def test_the_described_design_trains_resumes_and_answers(data, tmp_path):
    command = ["train", "babi", "--out", str(tmp_path)]
    assert main([*command, "--data", str(data), "--design", "described", "--steps", "3"]) == 0
    before = pf.load(tmp_path).embedding.weight
    assert main([*command, "--resume", "--steps", "5"]) == 0
    model = pf.load(tmp_path)
    assert torch.equal(model.embedding.weight, before)  # the autoencoder is done
    with torch.inference_mode():
        hops = babi.ask(model, STORY, "Where is Ann?").hops
    assert set(hops[0]) == {"Ann", "Bob", "hall", "yard", "shed"} and sum(hops[0].values()) == pytest.approx(
        1
    )


def test_embeddings_start_from_a_file(data, tmp_path):
    (tmp_path / "glove.txt").write_text("moon 9 9 9\nhall 2 -2 2\nAnn -2 2 2\n")
    model = babi.Babi(data, embeddings=tmp_path / "glove.txt").model()
    rows = [RESERVED + model.config["words"].index(word) for word in ("hall", "ann")]
    assert model.embedding.weight[rows].tolist() == [[1, -1, 1], [-1, 1, 1]]
    (tmp_path / "glove.txt").write_text("moon 9 9 9\n")
    with pytest.raises(ValueError, match="none of the stories' words"):
        babi.Babi(data, embeddings=tmp_path / "glove.txt").model()


@pytest.mark.slow
@pytest.mark.skipif(not ARCHIVE.exists(), reason="needs the bAbI archive")
def test_the_real_task_2_is_learned(tmp_path):
    pf.train.train(babi.Babi(ARCHIVE, [2]), tmp_path, steps=500)
    (row,) = babi.evaluate(pf.load(tmp_path), ARCHIVE, [2])
    assert row["questions"] == 1000 and row["error_percent"] <= 2
