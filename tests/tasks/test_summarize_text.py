import csv
import gzip
import io
import json
import random

import pytest

from ptr_fast.tasks.summarize.records import read_documents, read_records
from ptr_fast.tasks.summarize.text import detokenize, first_sentence, tokenize

TEXTS = [
    'She said: "It\'s 3.5% (or $1,000) - a well-known, e.g. naïve, guess..." Really?',
    "Zürich, São Paulo и Москва; Ελλάδα — «İstanbul»!",
    "東京で GPT-4を使う。สวัสดีครับ",
    "हिन्दी भाषा। مرحبا، بالعالم 👩‍👩‍👧 ok",
]


@pytest.mark.parametrize("text", TEXTS)
def test_tokens_give_their_text_back(text):
    assert detokenize(tokenize(f" {text}\n")) == text


def test_random_texts_lose_only_spaces():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("aB1 \n\xa0.,-(\"'_é中\u200dー😀", k=rng.randrange(12)))
        assert "".join(detokenize(tokenize(text)).split()) == "".join(text.split())


def test_tokens():
    assert tokenize("A well-known fact - 3.5, 東京") == [
        "A",
        "well",
        "-",
        "known",
        "fact",
        " - ",
        "3.5",
        ", ",
        " 東",
        "京",
    ]
    assert tokenize("cafe\u0301 हिन्दी x y", 3) == ["café", "हिन्दी", "x"]
    assert tokenize("\x1b[32mco\xadoperate\x1b[0m\0\u200bnow") == ["cooperate", "now"]
    assert detokenize(tokenize("yes , it is ( split ) .")) == "yes, it is (split)."


def test_first_sentence():
    assert first_sentence(" It is 3.5, e.g. here. Next one.") == "It is 3.5, e.g. here."
    assert first_sentence("東京。大阪。") == "東京。"


RECORDS = [('One, "two";\nthree é', "1"), ("", "no source"), ("x\ty " * 50_000, "long")]
OBJECTS = [{"id": 1, "Summary": summary, "source": source} for source, summary in RECORDS]
LINES = "\n\n".join(map(json.dumps, OBJECTS))


def table(delimiter, above=""):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [["SUMMARY", "id", " source"], *([s, 1, t] for t, s in RECORDS), []]
    )
    return above + text.getvalue()


FORMS = {
    "a.jsonl": LINES.encode(),
    "a.JSONL.gz": gzip.compress(LINES.encode()),
    "no-suffix": LINES.encode("utf-8-sig"),
    "list.json": json.dumps(OBJECTS, indent=1).encode(),
    "a.csv": table(",").encode("utf-8-sig"),
    "semicolons.csv.gz": gzip.compress(table(";", "My pairs\n\n").encode()),
    "a.tsv": table("\t").encode(),
    "tabs.txt": table("\t").encode(),
    "list.txt": json.dumps(OBJECTS, indent=1).encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_records(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    assert read_records(tmp_path / name, ["source", "summary"]) == RECORDS
    assert read_documents(tmp_path / name, "source") == [source for source, _ in RECORDS]


def test_lists_of_sentences_and_missing_texts(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": ["One.", "Two."], "b": null}\n{"b": 1.50}')
    assert read_records(tmp_path / "a.jsonl", "ab") == [("One. Two.", ""), ("", "1.50")]


@pytest.mark.parametrize("text", ["[1] source, summary\n\n{of it}", "Source, a novel\nBy me", "Source\nMe"])
def test_any_other_file_is_one_document(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_documents(tmp_path / "a.txt", "source") == [text]


@pytest.mark.parametrize("text", ["source,summary\na,b,\nc,d", "source,summary,id\na,b,1,\nc,d,2,"])
def test_separators_may_end_rows(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_records(tmp_path / "a.csv", ["source", "summary"]) == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "the file is empty"),
        ("a.csv", "text,title\nx,y", "must have 'source' and 'summary', but has 'text', 'title'"),
        ("a.csv", "source,summary,source\nx,y,z", "two columns are named 'source'"),
        ("a.csv", "source,summary\nx,y\none, two,y", "line 3 has 3 cells"),
        ("a.csv", "source,summary,notes\none, two,y,\nx,y,", "line 2 has 4 cells"),
        ("a.csv", "source,summary,\nx,y,\none, two,y,", "line 3 has 4 cells"),
        ("a.csv", "source,summary\nbroken\nline,y", "line 2 has 1 cells"),
        ("a.csv", 'source,summary\n"x,y\nz,w', "from line 2 on is broken"),
        ("a.jsonl", '{"text": "x"}', "but has 'text'"),
        ("a.jsonl", '{"source": "x"}\n\n{"source": ', "from line 3 on is broken"),
        ("a.jsonl", '{"source": "x"}\n"y"', "line 2 is not a JSON object"),
        ("a.jsonl", '{"source": {"a": 1}}', "where a text should be"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_records(tmp_path / name, ["source", "summary"])
