import gzip
import tarfile

import pytest

from ptr_fast.tasks.babi.encoding import Encoder
from ptr_fast.tasks.babi.entities import nouns_in, parse_sentence, spans_by_rule
from ptr_fast.tasks.babi.stories import parse_task, parse_typed, read_tasks

TASK = "1 Ann took the cup.\n2 Ann took the pen.\n3 What has Ann? \tcup,pen\t1 2\n1 Bob left.\n2 Who left?\tBob\t1\n"
TYPED = [("ann", "went", "to", "the", "hall"), ("bob", "took", "the", "cup")]


def plain(stories):
    return [
        (
            [s.words for s in story.statements],
            [(q.sentence.words, q.after, q.answer) for q in story.questions],
        )
        for story in stories
    ]


def test_a_task_file():
    assert plain(parse_task(TASK)) == [
        (
            [("ann", "took", "the", "cup"), ("ann", "took", "the", "pen")],
            [(("what", "has", "ann"), 2, ("cup", "pen"))],
        ),
        ([("bob", "left")], [(("who", "left"), 1, ("bob",))]),
    ]


@pytest.mark.parametrize(
    "content",
    [
        TASK.replace("\t", "    ").encode(),
        TASK.replace("\t1 2", "").replace("\t1", "").replace(",", ", ").encode(),
        ("# stories\n" + TASK.upper().replace("\n", " \r\n\r\n")).encode("utf-8-sig"),
        gzip.compress(TASK.encode()),
    ],
    ids=["spaces", "no supporting facts", "windows", "gzip"],
)
def test_other_ways_to_save_a_task(content, tmp_path):
    (tmp_path / "mine.txt").write_bytes(content)
    assert plain(read_tasks(tmp_path / "mine.txt", "train")["mine.txt"]) == plain(parse_task(TASK))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no question"),
        ("1 Ann left.\nWho left?\tAnn", "line 2: it does not start with its number"),
        ("1 Ann left.\n2 Who left?", "line 2: a question and its answer"),
        ("1 Ann left.\n2 Who left?\t\t1", "line 2: a question and its answer"),
        ("1 Ann left.\n2 Who left\tAnn\t1", "line 2: .* no question mark"),
        ("1 Ann left.\n3 Bob left.\n2 Who left?\tBob", "line 3: its number is 2"),
        ("1 [Ann left.", "line 1: a square bracket"),
        ("1 " + "word " * 201, "limit is 200"),
    ],
)
def test_a_bad_task_names_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_task(text)


@pytest.mark.parametrize("packed", [False, True])
def test_choosing_files_from_a_folder_or_an_archive(packed, tmp_path):
    path = tmp_path / "tasks"
    for name, copies in [
        ("en/qa10_b_train", 1),
        ("en/qa2_a_train", 2),
        ("en/qa2_a_test", 3),
        ("en-10k/qa2_a_train", 4),
    ]:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / f"{name}.txt").write_text(TASK * copies)
    if packed:
        with tarfile.open(path := tmp_path / "tasks.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "tasks", "tasks")

    def counts(*options):
        return [(name, len(stories)) for name, stories in read_tasks(path, *options).items()]

    assert counts("train") == [("2 a", 4), ("10 b", 2)]
    assert counts("train", [10]) == [("10 b", 2)]
    assert counts("test") == [("2 a", 6)]
    assert counts("train", (), "10k") == [("2 a", 8)]
    with pytest.raises(ValueError, match="no train file for task 10"):
        counts("train", [10], "10k")
    with pytest.raises(ValueError, match="0 folders of tasks named en-10k"):
        counts("test", (), "10k")
    if packed:
        path.write_bytes(path.read_bytes()[:150])
        with pytest.raises(ValueError, match="not a whole tar archive"):
            counts("train")


@pytest.mark.parametrize(
    "text",
    [
        "Ann went to the hall. Bob took the cup.",
        "ann went to the hall\n\nbob took the cup",
        "1 Ann went to the hall.\n2 Where is Ann? \thall\t1\n3 Bob took the cup.\n",
        "1. Ann went to the hall\n2) Bob took the cup!",
        "1. Ann went to the hall. 2. Bob took the cup.",
        "- Ann went to the hall;\n- Bob took the cup.\nWhere is Ann? hall",
        "Ann went to\nthe hall. Where is Ann? Bob took the cup",
        "Ann went to the hall.Bob took the cup.",
        "ann went to the hall\nbob took the cup.",
        "Ann went\nto the hall. Bob\ntook the cup.",
        "Ann went to the hall and Bob took the cup.",
        "Ann went to the hall, then Bob took the cup.",
        "Ann went to the hall while Bob took the cup.",
        "ann went to the hall, bob took the cup",
    ],
)
def test_ways_to_type_a_story(text):
    assert plain([parse_typed(text, "where's Ann")]) == [(TYPED, [(("where", "is", "ann"), 2, ())])]


@pytest.mark.parametrize(
    ("story", "question", "message"),
    [
        ("\n", "Who?", "no statement"),
        ("Ann left.", "?", "no words"),
        ("Ann left.", "Who? Why?", "one question"),
        (TASK, "Who?", "one story"),
    ],
)
def test_a_bad_story_or_question(story, question, message):
    with pytest.raises(ValueError, match=message):
        parse_typed(story, question)


@pytest.mark.parametrize(
    ("text", "entities"),
    [
        ("Zed picked up the lamp there", ["zed", "lamp"]),
        ("then zed went to the mill this morning", ["zed", "mill"]),
        ("After that Zed left the mill", ["zed", "mill"]),
        ("Zed ran to the mill quickly", ["zed", "mill"]),
        ("The disc is to the left of the pink ring", ["disc", "pink ring"]),
        ("The chest is bigger than the box of nails", ["chest", "box of nails"]),
        ("Zoe\u0301 Ray flew to New York", ["zoé ray", "new york"]),
        ("Owls are afraid of foxes", ["owls", "foxes"]),
    ],
)
def test_the_rule_for_entities(text, entities):
    sentence = parse_sentence(text)
    spans = spans_by_rule(sentence, nouns_in([sentence]))
    assert [" ".join(sentence.words[start:end]) for start, end in spans] == entities


def test_annotations_replace_the_rule_and_hold_for_the_whole_story():
    encoder = Encoder({"words": [], "nouns": [], "design": "pointing"})
    story = encoder.encode(
        parse_typed("[Old Tom] took [the red key] off the hook. Old Tom slept.", "Who has the red key?")
    )
    assert list(story.entities.values()) == ["Old Tom", "red key"]
    assert story.mentions.tolist() == [[1, 2], [3, 0]] and story.anchors.tolist() == [[1, -1]]


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        (
            "Ann flew to Oslo, Bob flew to New York and Cy left.",
            ["ann flew to oslo", "bob flew to new york", "cy left"],
        ),
        ("Ann's in Bob's hall.", ["ann is in bob's hall"]),
        ("the cat and Bob went to the hall", None),
        ("after that ann and bob went to the hall", None),
        ("ann took the cup and then went to the hall", None),
        ("ann took the cup and quickly went to the hall", None),
        ("ann took the cup and went back to the hall", None),
    ],
)
def test_clauses_part_only_before_a_new_subject(text, statements):
    assert [" ".join(s.words) for s in parse_typed(text, "Who?").statements] == (statements or [text.lower()])


@pytest.mark.parametrize(
    ("text", "question", "entities", "mentions"),
    [
        ("[Ann] went to [the hall]. Ann went to [the yard].", "Where is Ann?", ["Ann", "hall", "yard"], 4),
        ("[Old Tom] left. Old [Tom] left.", "Who?", ["Old Tom", "Tom"], 2),
        ("Will went to the hall.", "Where is Will?", ["Will", "hall"], 2),
        ("Ann went to the north tower. Ann went to the tower.", "Who?", ["Ann", "north tower", "tower"], 4),
    ],
)
def test_no_mention_is_lost(text, question, entities, mentions):
    encoder = Encoder({"words": ["north", "will"], "nouns": [], "design": "pointing"})
    story = encoder.encode(parse_typed(text, question))
    assert list(story.entities.values()) == entities and len(story.mention_table) == mentions


def test_a_story_with_too_many_entities_is_refused():
    story = parse_typed(" ".join(f"P{i} went to the hall." for i in range(500)), "Where is P1?")
    with pytest.raises(ValueError, match="501 entities"):
        Encoder({"words": [], "nouns": [], "design": "pointing"}).encode(story)
