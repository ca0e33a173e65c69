import gzip

import numpy as np
import pytest

from ptr_fast.tasks.word_vectors import read_word_vectors

GLOVE = "The 9 9\nthe 1 2\nat home 7 7\nZürich -0.5 1e-1\nat 3 4\nthe 8 8\n"
FORMS = {
    "glove.txt": GLOVE.encode(),
    "word2vec.vec": ("6 2\n" + GLOVE.replace("\n", " \n")).encode(),
    "windows.txt": ("6 2\n\n" + GLOVE).replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs.txt": GLOVE.replace(" ", "\t").encode(),
    "cut-character.txt": GLOVE.encode() + b"caf\xc3 5 5\n",
    "zipped.txt.gz": gzip.compress(GLOVE.encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_vectors(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    vectors, found = read_word_vectors(tmp_path / name, ["at", "missing", "zürich", "the"])
    np.testing.assert_allclose(vectors, [[3, 4], [0, 0], [-0.5, 0.1], [1, 2]])
    assert found.tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no word vectors"),
        (b"5 300\n", "no word vectors"),
        (b"a 1 2\nthe 1\n", "line 2 has 1 numbers, not 2"),
        (b"a 1 2\nthe 1 2 3\n", "line 2 has 3 numbers, not 2"),
        (b"a 1 2\nthe nan 2\n", "line 2 holds a number that is not finite"),
        (b"a,1,2\n", "line 1"),
        (b"just some prose\n", "line 1 is not a word vector"),
        (b"1 2\nthe " + np.float32([0.1, 0.2]).tobytes(), "UTF-8 text"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"vectors.txt.*{message}"):
        read_word_vectors(tmp_path / "vectors.txt", ["the"])
