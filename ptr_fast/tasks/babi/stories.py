"""Reading stories: bAbI's task files, alone or in a folder or archive, and stories that people type."""

import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple

from ptr_fast.files import as_text, naming, read_text
from ptr_fast.tasks.babi.entities import ARTICLES, FUNCTION_WORDS, Sentence, parse_sentence

FOLDERS = {"1k": "en", "10k": "en-10k"}
MAX_CHARACTERS = 200_000_000  # in a task file
MAX_TYPED_CHARACTERS = 1_000_000
_TASK_FILE = re.compile(r"qa(\d+)_(?:(.*)_)?(train|test)\.txt(?:\.gz)?", re.IGNORECASE)
_NUMBERED = re.compile(r"\s*(\d{1,9})(?:[.):]\s*|\s+|$)(.*)")
_ANSWER = re.compile(r" *\t.*|\s*(?:[\w-]+, ?)*[\w-]+(?:\s[\d\s]*)?")  # after a question mark
# "... the hall and Bob took ...", but not "Ann and Bob took ..." or "... the hall and took ..."
_CONTENT_WORD = rf"(?!(?:{'|'.join(sorted(FUNCTION_WORDS))})\b)[a-z]+"
_CLAUSE_END = re.compile(
    r"((?<=\w )(?:the|an?|to|in) (?:\w+ )??\w+)(?:,|,? (?:and|but|while))(?: then)? "
    rf"(?=(?:[A-Z]\w*|he|she|they) [a-z]|{_CONTENT_WORD}(?<!ly) (?:is|{_CONTENT_WORD}) (?:the|an?|to|in|up|down|back) )"
)
_JOINING = frozenset({"and", "are", "in", "is", "of", "or", "than", "to", "up"})
_SENTENCE_END = re.compile(r"(?<=[.!?;])(?<!\bMr\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bMrs\.)(?!\d)")


class Question(NamedTuple):
    sentence: Sentence
    after: int  # this many statements
    answer: tuple[str, ...] = ()


class Story(NamedTuple):
    statements: list[Sentence]
    questions: list[Question]


def read_tasks(
    path: str | os.PathLike[str], split: str, tasks: Sequence[int] = (), size: str | None = None
) -> dict[str, list[Story]]:
    """The stories of each task, by its name. `split` is "train" or "test"; a single file is read whatever it holds."""
    path = Path(path)
    with naming(path):
        if path.is_dir():
            chosen = _choose(path.rglob("*"), split, tasks, size)
            return {title: _parse_member(file, read_text(file)) for file, title in chosen.items()}
        if path.is_file() and _is_archive(path):
            return _read_archive(path, split, tasks, size)
        match = _TASK_FILE.fullmatch(path.name)
        if tasks and not (match and set(tasks) == {int(match[1])}):
            raise ValueError("tasks can be chosen from a folder or an archive, but this is a single file")
        return {path.name: parse_task(read_text(path))}


def parse_task(text: str) -> list[Story]:
    """Numbered lines, from 1 in each story. A question is followed by its answer, then by numbers that are ignored."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"the file is longer than the limit of {MAX_CHARACTERS:,} characters")
    stories: list[Story] = []
    last = 0
    for index, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            if not (match := _NUMBERED.match(line)):
                raise ValueError("it does not start with its number in the story")
            number = int(match[1])
            if number == 1:
                stories.append(Story([], []))
            elif number <= last or not stories:
                raise ValueError(f"its number is {number}, but a story counts upwards from 1")
            last = number
            _add_line(stories[-1], match[2].strip())
        except ValueError as error:
            raise ValueError(f"line {index}: {error}") from None
    if not (stories := [story for story in stories if story.questions]):
        raise ValueError("there is no question in it")
    return stories


def parse_typed(text: str, question: str) -> Story:
    """A story with or without line numbers. Questions inside it, and their answers, are left out."""
    if len(text) > MAX_TYPED_CHARACTERS:
        raise ValueError(f"the story is longer than the limit of {MAX_TYPED_CHARACTERS:,} characters")
    numbers = [int(match[1]) for line in text.splitlines() if (match := _NUMBERED.match(line))]
    if any(number == 1 < before for before, number in pairwise(numbers)):
        raise ValueError("the line numbers start again from 1; give one story at a time")
    statements = [sentence for line in _unwrapped(text) for sentence in _sentences(line)]
    if not statements:
        raise ValueError("the story has no statement")
    if not (asked := parse_sentence(_unnumbered(question))).words:
        raise ValueError("the question has no words")
    if "?" in question.strip(" ?\n"):
        raise ValueError("ask one question, with nothing after its question mark")
    return Story(statements, [Question(asked, len(statements))])


def _unwrapped(text: str) -> list[str]:
    """The lines without their numbers, joined where a sentence was wrapped."""
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith("#")]
    pieces = [
        f" {line}" if _is_wrapped(before, line) else f"\n{_unnumbered(line)}"
        for before, line in pairwise(["", *lines])
    ]
    return "".join(pieces).split("\n")


def _is_wrapped(before: str, line: str) -> bool:
    """A missing full stop is not enough: one of the two parts must be unable to stand alone."""
    if not (before[-1:].isalnum() and line[:1].isalpha()) or "?" in before.rpartition(".")[2]:
        return False
    end, start = _unnumbered(before).rpartition(".")[2].split(), line.partition(".")[0].split()
    is_short = "." in line and min(len(end), len(start)) < 3
    return (
        any(word in _JOINING | ARTICLES for word in end[-1:])
        or start[0] in _JOINING
        or (is_short and line[0].islower())
    )


def _unnumbered(line: str) -> str:
    return match[2] if (match := _NUMBERED.match(line)) else line


def _sentences(line: str) -> list[Sentence]:
    pieces = _SENTENCE_END.split(line)
    if len(pieces) > 1 and pieces[-2].endswith("?") and _ANSWER.fullmatch(pieces[-1]):
        pieces.pop()
    statements = (_CLAUSE_END.sub("\\1\n", _unnumbered(piece)) for piece in pieces if not piece.endswith("?"))
    sentences = (parse_sentence(clause) for statement in statements for clause in statement.split("\n"))
    return [sentence for sentence in sentences if sentence.words]


def _add_line(story: Story, line: str) -> None:
    text, mark, rest = line.partition("?")
    if not mark:
        if "\t" in line:
            raise ValueError("it has a tab, as before an answer, but no question mark")
        story.statements.extend(_sentences(line))
        return
    answer = (
        rest.strip().partition("\t")[0] if "\t" in rest.strip() else re.sub(r"(?<=\S)\s[\d\s]*$", "", rest)
    )
    items = tuple(" ".join(words) for item in answer.split(",") if (words := parse_sentence(item).words))
    sentence = parse_sentence(text)
    if not items or not sentence.words or re.match(r" *\t *\t", rest):
        raise ValueError("a question and its answer are needed")
    story.questions.append(Question(sentence, len(story.statements), items))


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def _read_archive(path: Path, split: str, tasks: Sequence[int], size: str | None) -> dict[str, list[Story]]:
    try:
        with tarfile.open(path) as archive:
            members = {PurePath(member.name): member for member in archive if member.isfile()}
            chosen, stories = _choose(members, split, tasks, size), {}
            # In the archive's order, because gzip must start over to seek backwards.
            for file in filter(chosen.__contains__, members):
                if members[file].size > MAX_CHARACTERS:
                    raise ValueError(f"{file.name} is longer than the limit of {MAX_CHARACTERS:,} characters")
                content = archive.extractfile(members[file])
                stories[file] = _parse_member(file, as_text(content.read() if content else b""))
            return {title: stories[file] for file, title in chosen.items()}
    except (tarfile.TarError, EOFError, zlib.error):
        raise ValueError("this is not a whole tar archive") from None


def _parse_member(file: PurePath, text: str) -> list[Story]:
    with naming(file.name):
        return parse_task(text)


def _choose(
    files: Iterable[PurePath], split: str, tasks: Sequence[int], size: str | None
) -> dict[PurePath, str]:
    """The files to read, in the order of the tasks, each with its task's name."""
    found = {
        file: match
        for file in files
        if (match := _TASK_FILE.fullmatch(file.name)) and match[3].lower() == split
    }
    folders = {file.parent for file in found}
    if not folders:
        raise ValueError(f"it holds no file named like qa1_single-supporting-fact_{split}.txt")
    if len(folders) > 1 or (size and next(iter(folders)).name in FOLDERS.values()):
        wanted = FOLDERS[size or "1k"]
        if len(folders := {folder for folder in folders if folder.name == wanted}) != 1:
            raise ValueError(
                f"it holds {len(folders)} folders of tasks named {wanted}; give one folder instead"
            )
    by_task: dict[int, PurePath] = {}
    for file in (file for file in found if file.parent in folders):
        if (other := by_task.setdefault(int(found[file][1]), file)) != file:
            raise ValueError(f"{other.name} and {file.name} are the same task")
    if missing := sorted(set(tasks) - set(by_task)):
        raise ValueError(f"it has no {split} file for task {missing[0]}")
    chosen = sorted(set(tasks) or by_task)
    return {by_task[task]: f"{task} {found[by_task[task]][2] or ''}".strip() for task in chosen}
