"""What `fuse` does without any host. test_hosts.py has the rest."""

import pytest
from torch import nn

import ptr_fast as pf


def test_says_when_it_finds_nothing(caplog):
    class BahdanauAttention(nn.Linear):
        """Has a host's name, and nothing else of it."""

    model = nn.Sequential(BahdanauAttention(2, 2))
    assert type(pf.fuse(model)[0]) is BahdanauAttention
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "found no attention layer that it knows in Sequential" in caplog.text


def test_refuses_what_is_no_module():
    with pytest.raises(TypeError, match="model is a dict"):
        pf.fuse({})


def test_leaves_another_release_of_a_host_alone(caplog):
    members = {"__module__": "joeynmt.attention", "forward": lambda self, query, keys, mask, values: None}
    kind = type("BahdanauAttention", (nn.Module,), members)
    assert type(pf.fuse(kind())) is kind
    assert "fuse left the model (BahdanauAttention) alone" in caplog.text
