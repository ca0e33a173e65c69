"""Every reader takes a damaged file or refuses it with a ValueError. `make test-fuzz` is the long run."""

import gzip
import io
import itertools
import os
import random
import re
import time
from pathlib import Path

import numpy as np
import pytest

import ptr_fast as pf
from ptr_fast.files import read_text
from ptr_fast.tasks import task_named
from ptr_fast.tasks.babi import stories
from ptr_fast.tasks.number_file import read_numbers
from ptr_fast.tasks.summarize.records import read_documents, read_records
from ptr_fast.tasks.word_vectors import read_word_vectors

SECONDS = float(os.environ.get("PTR_FAST_FUZZ_SECONDS", 0))
QUICK_CASES = 150
PATIENCE = 10  # seconds for one small file; more counts as a hang
SCRAPS = [
    *(bytes([byte]) for byte in b'\n\r\t ,;:|"#-.[]{}()?\0\xff'),
    *b"0 -1 1e999 1e-320 nan inf 99999999999999999999 1,5 x y lat lon EOF output null true Total".split(),
    *(text.encode() for text in ("²", "٣", "\u00a0", "\u2028", "−", "\ufeff")),
]


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def tour(path):
    instance = pf.tsp.read(path)
    found = pf.tsp.solve(instance, model=None, time_limit=0.002)
    assert sorted(found.order) == list(range(len(instance))) and found.length == instance.length(found.order)


def numbers(path):
    values, cells = read_numbers(path)
    assert len(values) == len(cells) > 0 and np.isfinite(values).all()


def examples(path):
    for x, answers in task_named("hull").read(path):
        assert np.isfinite(x).all() and (answers < x.shape[1]).all()


def records(path):
    assert all(document.encode().decode() == document for document in read_documents(path, "source"))
    assert all(len(record) == 2 for record in read_records(path, ["source", "summary"]))


def typed_story(path):
    story = stories.parse_typed(*read_text(path).rpartition("\n")[::2])
    assert all(sentence.words for sentence in [*story.statements, story.questions[0].sentence])


READERS = {
    "tsplib": (
        tour,
        b"NAME: a\nTYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: GEO\nNODE_COORD_SECTION\n1 0 0\n2 3 0\n3 3.5 4\n4 0 4\n"
        b"FIXED_EDGES_SECTION\n1 3\n-1\nEOF\n",
        b"DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: LOWER_DIAG_ROW\nEDGE_WEIGHT_SECTION\n"
        b"0 7 0 8 9 0\n10 11 12 0\nEOF\n",
    ),
    "table": (
        tour,
        b'Stops\nname,lat,lon\n"a, b",1.5,2\nc,3,4\nd,-5,6.25\ne,7,8\n',
        b";a;b;c;d\na;0;1,5;2;3\nb;1,5;0;4;5\nc;2;4;0;6\nd;3;5;6;0\n",
        gzip.compress(b"0 0\n1 2\n3 1\n4 4\n5 0\n", mtime=0),
        npy(np.arange(10.0).reshape(5, 2) ** 2),
    ),
    "tour": (pf.tsp.read_tour, b"TYPE: TOUR\nDIMENSION: 4\nTOUR_SECTION\n1\n3\n2\n4\n-1\nEOF\n"),
    "numbers": (numbers, b"x = [3, 1.5, -2]", b"Prices\nname;price\na;3\nb;1,5\nc;4\n", b"3 4\n5\n6 7 8\n"),
    "examples": (examples, b"0 0 1 0 0.5 1.5 0.5 0.5 output 1 2 3 1 \n0.25 0 1 1 0 1 output 1 2 3 1 \n"),
    "word vectors": (lambda path: read_word_vectors(path, ["a", "b"]), b"3 2\na 0.5 1\nb -1 2\nc 3 4\n"),
    "stories": (
        lambda path: stories.parse_task(read_text(path)),
        b"1 Ann went to the shed.\n2 Bo took the cup.\n3 Where is Ann? \tshed\t1\n1 Cy left.\n2 Who left?\tCy\t1\n",
    ),
    "typed story": (
        typed_story,
        b"Mr. Bo went to the\nhall and Ann took the cup; she left. Who left? Ann\n# a note\nWhere is the cup?",
        b"1 Ann is in the shed.\n2) Bo took the cup, then dropped it.\n3 Where is Bo?",
    ),
    "records": (
        records,
        b'{"source": "a \\u00e9 b", "summary": ["c", 1]}\n[{"Source": null, "summary": 2.5}]\n',
        b'Source,summary,id\n"a, ""b""\nc",d,1\n\ne,f,2\n',
        b"source\tsummary\na b\tc\n",
    ),
    "checkpoint": (
        pf.load,
        (Path(__file__).parent / "models/fixtures/format1_lstm.safetensors").read_bytes(),
    ),
}


def damaged(content, rng):
    pieces = re.split(rb"(\W)", content[:2000])
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(pieces) + 1)
        end = start + rng.choice([0, 1, 1, 1, 2, 8, 2000])
        moved = pieces[rng.randrange(len(pieces) + 1) :][: rng.randint(1, 12)]
        same_length = [
            rng.choice(SCRAPS).ljust(len(piece))[: len(piece)] for piece in pieces[start : start + 1]
        ]
        if rng.random() < 0.3:
            pieces[start : start + 1] = same_length
        else:
            pieces[start:end] = rng.choice([[], [rng.choice(SCRAPS)], [rng.choice(SCRAPS)], moved])
    return b"".join(pieces) + content[2000:]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", READERS)
def test_damaged_files(name, tmp_path):
    (read, *samples), path, deadline = READERS[name], tmp_path / "file", time.process_time() + SECONDS
    for sample in samples:
        path.write_bytes(sample)
        read(path)
    for seed in itertools.takewhile(
        lambda seed: seed < QUICK_CASES or time.process_time() < deadline, itertools.count()
    ):
        rng = random.Random(seed)
        path.write_bytes(content := damaged(rng.choice(samples), rng))
        started = time.process_time()
        try:
            read(path)
        except ValueError:
            pass
        except Exception as error:
            raise AssertionError(f"seed {seed}: {content[:600]!r}") from error
        assert time.process_time() - started < PATIENCE, f"seed {seed} took too long: {content[:600]!r}"
    print(f"{name}: {seed + 1} files")
