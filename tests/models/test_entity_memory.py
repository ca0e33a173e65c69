import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.models.entity_memory import DESIGNS, EntityMemory, log_likelihood
from ptr_fast.tasks.babi.encoding import Encoder
from ptr_fast.tasks.babi.stories import parse_task

FIXTURES = Path(__file__).parent / "fixtures"
NOUNS = ["ann", "bob", "cup", "hall", "yard"]
WORDS = [*NOUNS, "gave", "has", "is", "she", "the", "to", "went", "what", "where", "yes"]
LONG = """1 Ann went to the hall.
2 Bob went to the yard.
3 Where is Ann?\thall
4 Bob gave the cup to Ann.
5 She went to the yard.
6 What has Ann?\tcup,yes
7 Bob went to the hall.
8 Where is Bob?\thall
"""
SHORT = "1 Where is Bob?\tyes\n2 Bob went to the yard.\n3 Where is Bob?\tyard\n"


def small(design="pointing"):
    sizes = {"embedding_size": 4, "hidden_size": 6, "channels": 3, "hops": 2}
    return EntityMemory(WORDS, NOUNS, answer_length=2, design=design, **sizes).eval()


def batch(model, text):
    encoder = Encoder(model.config)
    return encoder.batch([encoder.encode(story) for story in parse_task(text)])


def likelihood(model, text):
    stories = batch(model, text)
    return log_likelihood(model(stories), stories)


def links_one_at_a_time(module, roles, stories):
    """The equations in the docstring of GatedLinks, for a single story."""
    first_role = np.cumsum([0, *(stories.positions >= 0).sum(1).tolist()])
    entities = stories.latest.shape[1]
    state, left = torch.zeros(entities, entities, 3).double(), {0: torch.zeros(entities, 3).double()}
    for t in stories.mentions[:, 0].argsort():  # the order of the story
        mentions = [m for m in stories.mentions[t].tolist() if m]
        slots, own = stories.slot[mentions], roles[first_role[stories.statement[t]] :][: len(mentions)]
        for i, mention in enumerate(mentions):
            same = (torch.arange(len(own)) == i)[:, None]
            hidden = module.owner(own[i]) + module.other(own) + same * module.itself
            share, gate, value = module.gates(hidden.relu()).chunk(3, 1)
            share = torch.cat([share + torch.where(same, module.keep, -2), torch.zeros(1, 3)]).softmax(0)[:-1]
            row = (share[:, None] * state[slots]).sum(0)
            left[mention] = row.index_copy(0, slots, torch.lerp(row[slots], value.tanh(), gate.sigmoid()))
        state = state.index_copy(0, slots, torch.stack([left[m] for m in mentions]))
    return torch.stack([torch.stack([left[m] for m in row]) for row in stories.latest.tolist()])


def test_waves_give_the_links_and_gradients_of_a_plain_loop():
    model = small().double()
    stories, module = batch(model, LONG), model.generalisation
    assert stories.wave_sizes == [2, 1, 1, 1]
    roles = torch.randn(int((stories.positions >= 0).sum()), 6, dtype=torch.float64, requires_grad=True)
    found, expected = (
        module(model.embedding, roles, stories).links,
        links_one_at_a_time(module, roles, stories),
    )
    assert_close(found, expected)
    inputs, weights = [roles, module.keep, module.gates.weight], torch.randn_like(found)
    assert_close(torch.autograd.grad(found, inputs, weights), torch.autograd.grad(expected, inputs, weights))


@pytest.mark.parametrize("design", DESIGNS)
def test_neither_the_batch_nor_later_statements_change_an_answer(design):
    model = small(design)
    alone = torch.cat([likelihood(model, LONG), likelihood(model, SHORT)])
    assert_close(likelihood(model, LONG + SHORT), alone, atol=1e-4, rtol=0)
    assert_close(likelihood(model, LONG.partition("4 ")[0]), alone[:1], atol=1e-4, rtol=0)


def test_the_prediction_does_not_see_the_answers_or_unmentioned_entities():
    model = small()
    prediction = model(batch(model, LONG))
    assert_close(model(batch(model, LONG.replace("\thall", "\tyard")))[:4], prediction[:4], atol=0, rtol=0)
    cup = 4
    assert (prediction.attention[0, :, cup] == 0).all() and (prediction.slots[0, :, cup] == -torch.inf).all()
    assert (prediction.attention[1, :, cup] > 0).all()
    assert_close(prediction.words.exp().sum(2) + prediction.slots.exp().sum(2), torch.ones(3, 2))


def test_links_do_not_depend_on_names():
    model = small()

    def links(text):
        stories = batch(model, text)
        return model.generalisation(model.embedding, model.input(model.embedding, stories)[1], stories).links

    assert_close(links(LONG.replace("Bob", "Zed").replace("hall", "wine cellar")), links(LONG))


def test_descent_brings_the_reconstruction_closer(monkeypatch):
    model = small("described")
    after = model(batch(model, LONG)).reconstruction_loss
    monkeypatch.setattr("ptr_fast.models.entity_memory_described.DESCENT_STEPS", 0)
    assert after < model(batch(model, LONG)).reconstruction_loss


@pytest.mark.parametrize(("design", "reaches"), [("described", False), ("end-to-end", True)])
def test_answers_train_the_reader_only_end_to_end(design, reaches):
    model = small(design)
    likelihood(model, LONG).sum().backward()
    for weight in (model.generalisation.reader.weight_ih, model.input.encoder.weight_ih_l0):
        assert (weight.grad is not None) == reaches


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("text", [LONG + SHORT, "1 Where is Bob?\tyes"], ids=["stories", "no statement"])
def test_gradients_are_finite(design, text):
    model = small(design).train()
    model.loss(batch(model, text)).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_autocast_stays_close():
    model = small()
    with torch.autocast("cpu", torch.bfloat16):
        found = likelihood(model, LONG)
    found.sum().backward()
    assert_close(found, likelihood(model, LONG), atol=0.1, rtol=0)


def test_every_device_agrees_with_float64(device):
    model = small()
    stories = batch(model, LONG + SHORT)
    found = model.to(device).loss(stories.to(device)).item()
    assert found == pytest.approx(model.cpu().double().loss(stories).item(), abs=1e-4)


@pytest.mark.parametrize("design", ["described", "pointing"])
def test_released_checkpoints_still_load(design):
    """The fixtures hold untrained models. They were written once and must never be regenerated."""
    expected = json.loads((FIXTURES / "format1_entity_memory.json").read_text())[design]
    found = likelihood(pf.load(FIXTURES / f"format1_entity_memory_{design}.safetensors"), LONG)
    assert_close(found, torch.tensor(expected), atol=1e-3, rtol=0)


def test_an_unknown_design_is_refused():
    with pytest.raises(ValueError, match="must be one of: described"):
        small("best")
