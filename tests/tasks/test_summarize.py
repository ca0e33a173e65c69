"""A tiny model learns to write "Visit to <place>, ok." from sources in which each place is a new word."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import ptr_fast as pf
from ptr_fast.cli.main import main
from ptr_fast.tasks.summarize import Summarization, plot, predict, rouge
from ptr_fast.tasks.summarize.corpus import read_pairs, split_off
from ptr_fast.tasks.summarize.scoring import repeated_bigrams
from ptr_fast.tasks.summarize.text import first_sentence, tokenize
from ptr_fast.tasks.summarize.writing import _spelt

SMALL = ["--embedding-size", "16", "--hidden-size", "16", "--batch-size", "16", "--learning-rate", "0.02"]
PLACES = ["Zürich", "McMurdo", "Москва", "eBay"]


def source_for(place, rng):
    return f"It is {' '.join(rng.choices(['very', 'so', 'quite'], k=rng.randrange(4)))} late. We visit {place} now."


def write_pairs(path, places):
    rng = random.Random(0)
    pairs = [{"source": source_for(place, rng), "summary": f"Visit to {place}, ok."} for place in places]
    path.write_text("\n".join(map(json.dumps, [*pairs, {"source": "", "summary": ""}])))
    return path


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng = random.Random(0)
    places = ["".join(rng.choices("abcdefgH", k=7)).capitalize() + rng.choice(["", "X"]) for _ in range(200)]
    return write_pairs(tmp_path_factory.mktemp("data") / "pairs.jsonl", places)


@pytest.fixture(scope="module")
def trained(data):
    out = data.parent / "run"
    assert (
        run(
            "train", "summarize", "--data", data, "--out", out, "--steps", 100, "--coverage-from", 0.5, *SMALL
        )
        == 0
    )
    return out


def test_unknown_words_are_copied_as_they_are_spelt(trained, tmp_path, capsys, caplog):
    records = write_pairs(tmp_path / "new.jsonl", PLACES)
    assert run("summarize", records, "--model", trained, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["summaries"] == [f"Visit to {place}, ok." for place in PLACES] + [""]
    assert found["skipped"] == 1 and all(found["finished"]) and "skipped 1 of 5" in caplog.text
    assert pf.load(trained).attention.coverage_weight.any()


def test_a_text_file_its_truncation_and_its_plot(trained, tmp_path, capsys, caplog):
    (tmp_path / "a.txt").write_text("It is late.\n\nWe visit Zürich now. And more", encoding="utf-8")
    flags = "--max-source-length", 9, "--plot", tmp_path / "a.png"
    assert run("summarize", tmp_path / "a.txt", "--model", trained, *flags) == 0
    assert capsys.readouterr().out == "Visit to Zürich, ok.\n"
    assert "truncated 1 of 1 sources to their first 9 tokens" in caplog.text
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_plot_shows_what_was_copied(trained):
    (summary,) = predict(pf.load(trained), ["It is late. We visit Zürich now."], explain=True)
    axes, bars = plot.draw(summary).axes[:2]
    assert axes.get_xticklabels()[axes.images[0].get_array()[2].argmax()].get_text() == "Zürich"
    assert [bar.get_width() for bar in bars.patches][1:3] == [0, 1]


def test_a_summary_that_is_cut_off_says_so(trained, caplog):
    sources = ["It is late. We visit Zürich now."]
    (summary,) = predict(pf.load(trained), sources, min_length=3, max_length=3, verbose=True)
    assert summary.text == "Visit to Zürich" and not summary.finished and "cut off" in caplog.text


@pytest.mark.parametrize("text", ["The U.S. law stands.", "We met Dr. Long."])
def test_an_abbreviation_leaves_the_next_word_as_it_is(text):
    tokens = tokenize(text)
    model = pf.PointerGenerator([token.lower() for token in tokens], 4, 4, text={"capitalize": True})
    source = [2 + model.words.index(token.lower()) for token in tokens]
    assert _spelt(source, np.eye(len(source)), source, tokens, model) == tokens


def test_a_summary_that_cannot_be_written_says_why(caplog):
    model = pf.PointerGenerator(["a"], 4, 4)
    (summary,) = predict(model, ["a b"], min_length=3, block_ngrams=1, verbose=True)
    assert not summary.finished and "ran out of words" in caplog.text and "cut off" not in caplog.text


def test_eval(trained, tmp_path, capsys):
    records = write_pairs(tmp_path / "new.jsonl", PLACES)
    assert run("eval", "summarize", "--model", trained, "--data", records, "--json") == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [(row["method"], row["rouge2"], row["pairs"]) for row in rows] == [
        ("model", 100, 4),
        ("first sentence", 0, 4),
    ]


def test_scores():
    assert rouge(["cats sat"], ["The cat sat."]) == pytest.approx(
        {"rouge1": 80, "rouge2": 200 / 3, "rougeL": 80}
    )
    assert rouge(["кот спит", "東京"], ["Кот тут спит", "東京都"])["rouge1"] == pytest.approx(80)
    assert repeated_bigrams(["a b, A b", "a b"]) == 25


def test_the_published_baseline():
    path = Path(__file__).parents[3] / "shared/data/summaries/acl_titles.test.jsonl.gz"
    if not path.exists():
        pytest.skip("needs ../shared/data")
    sources, references = zip(*read_pairs(path, "source", "summary"), strict=True)
    assert list(rouge(list(map(first_sentence, sources)), references).values()) == pytest.approx(
        [25.8, 11.1, 21.3], abs=0.05
    )


def test_a_resumed_run_is_the_same_run(data, tmp_path, monkeypatch):
    def task():
        return Summarization(data, embedding_size=4, hidden_size=4, batch_size=100, coverage_from=0.3)

    def interrupted(self, *arguments):
        if self.batch_number == 3:
            raise KeyboardInterrupt
        return loss(self, *arguments)

    loss = Summarization.loss
    pf.train.train(task(), tmp_path / "whole", steps=5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Summarization, "loss", interrupted)
        patch.setattr("ptr_fast.train.loop.SECONDS_BETWEEN_SAVES", 0)
        pf.train.train(task(), tmp_path / "parts", steps=5)
    assert run("train", "summarize", "--out", tmp_path / "parts", "--resume") == 0
    whole, parts = (pf.load(tmp_path / name).state_dict() for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_a_run_resumes_only_on_the_same_pairs(tmp_path, capsys):
    command, pairs = (
        ["train", "summarize", "--out", tmp_path / "run"],
        write_pairs(tmp_path / "a.jsonl", PLACES),
    )
    assert run(*command, "--data", pairs, "--steps", 1, *SMALL) == 0
    write_pairs(pairs, PLACES[::-1])
    assert run(*command, "--resume") == 2
    assert "is not the data that the run" in capsys.readouterr().err


def test_an_epoch_has_every_pair_once(data):
    task = Summarization(data, batch_size=3)
    first, second = (np.concatenate(task._batches(epoch)).tolist() for epoch in (0, 1))
    assert sorted(first) == list(range(190)) and first != second


def test_no_source_is_on_both_sides_of_the_split():
    training, validation = split_off([(str(i % 40), str(i)) for i in range(120)], 500)
    assert (
        len(validation) == 6 and len(training) == 114 and not dict(training).keys() & dict(validation).keys()
    )


@pytest.mark.parametrize(
    ("summary", "blocking", "capital"), [("Go on and on", 3, True), ("a b c a b c", 0, False)]
)
def test_decoding_defaults_allow_what_the_summaries_do(summary, blocking, capital, tmp_path):
    (tmp_path / "a.csv").write_text(f"source,summary\nx,{summary}\ny,{summary}")
    text = Summarization(tmp_path / "a.csv").model().text
    assert (text["block_ngrams"], text["capitalize"]) == (blocking, capital)
    assert text["min_length"] <= len(summary.split()) < text["max_length"]


def test_word_vectors_start_the_embeddings(data, tmp_path):
    (tmp_path / "vectors.txt").write_text("late 3 0 4\nvisit 0 5 0\nabsent 1 1 1\n")
    model = Summarization(data, word_vectors=tmp_path / "vectors.txt").model()
    rows = [2 + model.words.index(word) for word in ("late", "visit")]
    torch.testing.assert_close(model.embedding.weight[rows], torch.tensor([[0.6, 0, 0.8], [0, 1, 0]]))


def test_without_copying_rare_words_of_summaries_are_in_the_vocabulary(data):
    assert (
        len(Summarization(data).model().words) < 20 < 190 < len(Summarization(data, copy=False).model().words)
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("summarize {folder}/blank.txt --model {run}", "holds no text"),
        ("summarize {data} --model tsp", "the model is a PointerNet"),
        ("summarize {data} --model {run} --beam 0", "beam is 0"),
        ("summarize {data} --model {run} --min-length 9 --max-length 3", "min_length is 9"),
        ("summarize {data} --model {run} --plot {folder}/a.doc", "must end in"),
        ("train summarize --out {folder}/run", "--data FILE"),
        ("train summarize --out {folder}/run --data {folder}/empty.csv", "no record has both"),
        ("train summarize --out {folder}/run --data {data} --summary-column title", "'title', but has"),
        ("train summarize --out {folder}/run --data {data} --coverage-from 80", "share of the budget"),
    ],
)
def test_mistakes_get_one_line(command, message, data, trained, tmp_path, capsys):
    (tmp_path / "blank.txt").write_text(" \x07\n")
    (tmp_path / "empty.csv").write_text('source,summary\n"",""\ntext,\n')
    assert run(*(word.format(folder=tmp_path, data=data, run=trained) for word in command.split())) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
