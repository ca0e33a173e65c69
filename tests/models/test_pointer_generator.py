import copy
import itertools
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from benchmarks.plain_pointer_generator import PlainGenerator
from ptr_fast.models.pointer_generator_step import END, UNKNOWN, Step
from ptr_fast.tasks.summarize import predict

# The vocabulary has 8 tokens. Targets are chosen, copied, both, and (11 in the first row) neither.
SOURCE = torch.tensor([[2, 8, 3, 9, 8, 2, 5], [8, 4, 4, -1, -1, -1, -1], [7, 6, 8, 9, 10, -1, -1]])
TARGET = torch.tensor([[8, 2, 7, 11, END], [4, END, -1, -1, -1], [10, 9, 3, END, -1]])
CASE = torch.arange(21).view(3, 7) % 4
SWITCHES = [{"copy": c, "coverage": v} for c in (True, False) for v in (True, False)]


def make(words="abcdef", **options):
    model = pf.PointerGenerator(words, 6, 5, **options).eval()
    for parameter in model.attention.parameters():
        torch.nn.init.normal_(parameter)
    return model


def gradients(model, losses):
    return torch.autograd.grad(sum(losses), list(model.parameters()), materialize_grads=True)


def rescored(model, source, tokens):
    """A sequence's log-probability from the float64 twin."""
    tokens, source = tokens[tokens >= 0][None], source[source >= 0][None]
    twin = PlainGenerator(copy.deepcopy(model).double())
    return -twin.losses(source, tokens, torch.zeros_like(source))[0].item() * tokens.shape[1]


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_loss_and_gradients_equal_the_plain_model(switches, device):
    model, batch = make(**switches).to(device), [x.to(device) for x in (SOURCE, TARGET, CASE)]
    exact = copy.deepcopy(model).double().train()
    found, expected = model(*batch), PlainGenerator(exact).losses(*batch)
    assert_close(tuple(found), expected, check_dtype=False, atol=1e-5, rtol=1e-5)
    assert_close(gradients(model, found), gradients(exact, expected), check_dtype=False, atol=1e-5, rtol=1e-4)
    assert_close(tuple(exact(*batch)), expected)


@pytest.mark.parametrize(("logit", "token"), [(40, 8), (-40, 7), (200, 8), (-200, 7)])
def test_saturated_gate(logit, token):
    """The gate is all but shut on the only way to the target: that costs |logit|, and pushes the gate back."""
    model = make()
    model.gate.weight.data.zero_(), model.gate.bias.data.fill_(logit)
    losses = model(SOURCE[:1], torch.tensor([[token]]))
    sum(losses).backward()
    assert abs(logit) < losses.cross_entropy < abs(logit) + 10
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model.gate.bias.grad.item() == pytest.approx(logit / abs(logit))


def test_tokens_beyond_the_vocabulary(monkeypatch):
    monkeypatch.setattr(Step, "_forbid", lambda *_: None)
    model, source = make("ab"), torch.tensor([[1, 4, 5, 4]])
    model.gate.weight.data.zero_(), model.gate.bias.data.zero_()
    with torch.no_grad():
        step = Step(model, model._encode(source, None), 1, 0, 0)
        log_probs, state = step(torch.tensor([END]), step.first_state())
    probs, attention = log_probs[0].exp(), state.coverage[0]
    assert probs.nonzero().flatten().tolist() == list(range(6)) and probs.sum().item() == pytest.approx(1)
    assert_close(probs[4:6], torch.stack([attention[1] + attention[3], attention[2]]) / 2)
    assert_close(model._embed(torch.tensor([5])), model._embed(torch.tensor([UNKNOWN])))


def test_nothing_as_large_as_the_logits_or_the_tanh_is_kept():
    model = pf.PointerGenerator([str(i) for i in range(500)], 4, 4, attention_size=64)
    sizes, source, target = [], torch.randint(2, 500, (4, 50)), torch.randint(2, 500, (4, 40))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        model(source, target)
    assert max(sizes) < 4 * 40 * 500 / 4 and sum(sizes) < 4 * 40 * 50 * 64 / 3


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_beams_score_as_the_twin_does_and_ignore_their_batch(switches, device):
    model = make(**switches)
    there = copy.deepcopy(model).to(device)
    found = there.decode(SOURCE.to(device), beam=3, n_best=2, min_length=2, max_length=6)
    for source, results, scores in zip(SOURCE, found.tokens.cpu(), found.log_prob, strict=True):
        assert scores.tolist() == pytest.approx([rescored(model, source, each) for each in results], abs=1e-4)
        alone = model.decode(source[source >= 0][None], beam=3, min_length=2, max_length=6).tokens[0]
        assert alone[alone >= 0].tolist() == results[0][results[0] >= 0].tolist()


@pytest.mark.parametrize("penalty", [0, 2])
def test_a_wide_beam_is_exhaustive(penalty):
    model, source = make("a"), torch.tensor([3, 2, 4])
    every = [(*words, END) for count in (1, 2) for words in itertools.product([2, 3, 4], repeat=count)]
    best = max(
        every, key=lambda tokens: rescored(model, source, torch.tensor(tokens)) / len(tokens) ** penalty
    )
    found = model.decode(source[None], beam=40, max_length=3, length_penalty=penalty).tokens[0]
    assert tuple(found[found >= 0].tolist()) == best


def test_only_hypotheses_that_end_are_finished():
    model, source = make("a"), torch.tensor([[2]])  # it can write "", "a", "a a", ...
    found = model.decode(source, beam=4, n_best=4, min_length=0, max_length=3, length_penalty=0)
    rows = [row[row >= 0].tolist() for row in found.tokens[0]]
    assert sorted(rows[:3]) == [[END], [2, END], [2, 2, END]] and rows[3] == [2, 2, 2]
    assert found.finished.tolist() == [[True, True, True, False]]


@pytest.mark.parametrize("size", [0, 1, 2, 3])
def test_lengths_blocking_and_the_unknown_word(size):
    model = make("abcdefghijklmnop")
    model.output.weight.data.zero_(), model.output.bias.data.copy_(9 * model.embedding.weight[UNKNOWN])
    for row in model.decode(SOURCE, min_length=12, max_length=14, block_ngrams=size).tokens.tolist():
        words = [token for token in row if token > END]
        runs = [tuple(words[i : i + (size or 3)]) for i in range(len(words) - (size or 3) + 1)]
        assert 12 <= len(words) <= 14 and UNKNOWN not in words
        assert (len(set(runs)) == len(runs)) == (size > 0)


def test_attention_and_copied_shares():
    model = make()
    found = model.decode(SOURCE, max_length=4, need_weights=True)
    assert_close(found.attention.sum(-1), (found.tokens >= 0).float())
    assert not found.attention[1, :, 3:].any()
    shares = model.copied_shares(SOURCE, TARGET)[0]
    assert shares[0] == 1 and 0 < shares[1] < 1 and shares[2] == 0


def test_dropout_acts_on_the_loss_but_never_on_decoding():
    model = make(dropout=0.5)
    loss, found = model(SOURCE, TARGET), model.decode(SOURCE, max_length=4)
    assert model.train()(SOURCE, TARGET).cross_entropy != loss.cross_entropy
    assert_close(model.decode(SOURCE, max_length=4), found)


def test_coverage_that_starts_late_starts_from_the_same_model():
    model = pf.PointerGenerator("abcdef", 6, 5)
    early, late = model(SOURCE, TARGET, coverage=False), model(SOURCE, TARGET)
    assert_close(early.cross_entropy, late.cross_entropy)
    assert early.coverage == 0 < late.coverage


@pytest.mark.parametrize("how", ["autocast", "bfloat16"])
def test_half_precision(how):
    model = make()
    expected = model(SOURCE, TARGET)
    with torch.autocast("cpu", enabled=how == "autocast"):
        losses = (model if how == "autocast" else model.bfloat16())(SOURCE, TARGET)
        assert model.decode(SOURCE, max_length=3, need_weights=True).log_prob.isfinite().all()
    assert_close(tuple(losses), tuple(expected), atol=0.1, rtol=0, check_dtype=False)
    assert all(grad.isfinite().all() for grad in gradients(model, losses))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[2, 3], [-1, -1]], "row 1 of source is empty"),
        ([[2, -1, 3]], "padding before a token"),
        ([[2, 10**12]], "must number its own words from 8"),
        ([2, 3], r"must be \[B, tokens\]"),
    ],
)
def test_bad_sources_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        make().decode(torch.tensor(source))


def test_format_1_opens_with_the_same_meaning():
    """The fixture was written once and must never be regenerated."""
    model = pf.load(Path(__file__).parent / "fixtures" / "format1_pointer_generator.safetensors")
    assert model.words == ["a", "Zürich", "東", ", ", "e", "f"]
    assert [x.item() for x in model(SOURCE, TARGET, CASE)] == pytest.approx([2.50008, 0.70946], abs=1e-4)
    assert predict(model, ["A zürich, 東 NEW e-3.5"])[0].text == ", zürich,,, zürich zürich,"
