"""Decoding that is watched, stopped and taken up again, row by row."""

from dataclasses import replace

import torch

from csteer.models.engine import Row
from tests.models.test_engine import ANSWER, DECOMPOSED, LONG, SHORT, image, query, steer


def test_rows_have_their_own_temperature_and_length_and_go_on_where_they_stopped(tiny_engine):
    engine, heard = tiny_engine(), {}
    rows = [
        Row(engine.prefill(image(seed)), query(text), steer(DECOMPOSED), seed, temperature)
        for seed, (text, temperature) in enumerate([(SHORT, 0.0), (LONG, 1.0), (SHORT, 0.5)])
    ]
    alone = [engine.decode([replace(row, temperature=None)], 6, row.temperature)[0].tokens for row in rows]

    def watch(number, tokens, _):
        heard[number] = tokens
        return len(tokens) <= number

    begun = [decoded.tokens for decoded in engine.decode(rows, 6, watch=watch)]
    assert begun == [heard[number] for number in range(3)] == [alone[0][:1], alone[1][:2], alone[2][:3]]
    ended = engine.decode([replace(row, said=said) for row, said in zip(rows, begun, strict=True)], 3)
    assert [decoded.tokens for decoded in ended] == [alone[0][:4], alone[1][:5], alone[2]]


def test_an_answer_taken_up_within_a_marker_is_steered_as_if_it_had_not_stopped(tiny_engine):
    engine, states = tiny_engine(), []
    row, script = Row(engine.prefill(image()), query(SHORT), steer(DECOMPOSED)), engine.chat.answer(ANSWER)
    opened = 1 + next(at for at, token in enumerate(script) if "[" in engine.chat.piece(token))

    def dictate(tokens):
        def hook(_, inputs, logits):
            states.append(inputs[0][0].clone())
            return torch.nn.functional.one_hot(torch.tensor([next(tokens)]), logits.shape[-1]).to(logits)

        return engine.model.get_output_embeddings().register_forward_hook(hook)

    ends = []
    for start in (0, opened):
        with dictate(iter([*script[start:], int(engine.stops[0])])):
            engine.decode([replace(row, said=script[:start])], 50, watch=lambda *told: ends.append(told) or True)
        assert ends[-1] == (0, script, True)
    whole, resumed = torch.stack(states).split(len(script) + 1)
    torch.testing.assert_close(resumed, whole[opened:], atol=1e-4, rtol=1e-4)
