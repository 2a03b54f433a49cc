"""Edits against what the engine gives without them. tests/python/live/test_edits_reference.py has transformers."""

import gc
import re
import subprocess
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from comparison import assert_close
from recorded import MODELS
from recorded_encoders import ENCODERS
from recorded_translators import DATA, TRANSLATORS
from stand_in import run_python

import strop
from strop import Edit

IDS = [5, 9, 21, 7, 13, 8, 17]
RESID, Z, PATTERN, SCORES = (
    f"blocks.1.{name}" for name in ("hook_resid_pre", "attn.hook_z", "attn.hook_pattern", "attn.hook_attn_scores")
)
KINDS = ["gpt2", "gemma4-ple", "gpt-oss", "granitemoehybrid", "qwen3_5", "mistral"]


@pytest.fixture(scope="module")
def llama():
    return strop.load(MODELS / "llama", threads=2)


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def vector(model, seed=0, tap=RESID):
    return noise(model.activations([5], tap)[tap].shape[-1], seed)


@pytest.mark.parametrize(
    "folder",
    [*(MODELS / name for name in KINDS), TRANSLATORS / "flan-t5", DATA / "modernbert_translator"],
    ids=lambda folder: folder.name,
)
def test_every_tap_takes_an_edit_and_a_sweep_gives_the_bits_of_logits(folder):
    model = strop.load(folder, threads=1)
    decoder_ids = IDS[::-1] if model.is_encoder_decoder else None
    plain = model.logits(IDS, decoder_ids)
    values = model.activations(IDS, model.taps, decoder_ids)
    variants = {}
    for tap in filter(re.compile(r"^(?!.*blocks\.([2-9]|\d\d))").match, model.taps):
        rows = values[tap][..., [3, 5], :]
        changed = rows[:, ::-1] if tap.endswith("indices") else rows + noise(rows.shape)
        variants[tap] = Edit(tap, "set", changed, positions=[3, 5])
    swept = model.patch_sweep(IDS, variants.values(), positions=[4, -1, 2], decoder_ids=decoder_ids)
    for (tap, edit), found in zip(variants.items(), swept, strict=True):
        logits = model.logits(IDS, decoder_ids, edits=[edit])
        assert np.array_equal(found, logits[[4, -1, 2]]), tap
        assert np.abs(logits - plain).max() > 1e-4, tap
        assert tap.startswith("encoder.") or np.array_equal(logits[:3], plain[:3]), tap
    unchanged = [Edit(tap, "set", rows) for tap, rows in values.items()]
    assert_close(model.logits(IDS, decoder_ids, edits=unchanged), plain)


@pytest.mark.parametrize("name", ["llama", "mistral", "granitemoehybrid"])
def test_a_sweep_of_a_long_prompt_and_many_variants(name):
    model = strop.load(MODELS / name, threads=1)
    ids = np.random.default_rng(0).integers(4, 30, min(model.context_length, 300))
    add = vector(model)
    variants = [
        [Edit(RESID, "add", add, position)] for position in [0, 1, 20, *range(-50, 0, 1 + (name != "llama") * 9)]
    ]
    variants += [
        [],
        [Edit("blocks.0.hook_mlp_out", np.tanh, positions=[9, -1]), Edit("blocks.*.hook_resid_post", "scale", 2, -3)],
    ]
    swept = model.patch_sweep(ids, variants, tokens=[7, 3])
    for index in (0, 2, 5, -3, -2, -1):
        assert np.array_equal(swept[index], model.logits(ids, edits=variants[index])[-1, [7, 3]])
    assert model.patch_sweep(ids, []).shape == (0, model.vocab_size)


def test_a_sweep_gives_a_function_a_short_prompt_whole(llama):
    ids = list(range(4, 19))
    centred = Edit(RESID, lambda rows: rows - rows.mean(axis=0))
    expected = llama.logits(ids, edits=[centred])[-1]
    assert all(np.array_equal(found, expected) for found in llama.patch_sweep(ids, [centred] * 40))


def test_a_function_reads_its_streams_result_from_another_thread(llama):
    lengths = []
    with ThreadPoolExecutor(1) as pool:

        def count(_rows):
            lengths.append(len(pool.submit(lambda: stream.result).result(timeout=30).ids))

        stream = llama.stream(IDS, 4, min_tokens=4, edits=[Edit(RESID, count)])
        list(stream)
    assert lengths[0] == 0 and lengths[-1] == 3


def test_values_positions_and_heads_mean_what_numpy_does(llama):
    z = llama.activations(IDS, Z)[Z]
    heads = llama.activations(IDS, PATTERN)[PATTERN].shape[0]
    z = z.reshape(len(IDS), heads, -1)
    value = noise(z.shape)
    for edit, place, expected in [
        (Edit(Z, "scale", 0.5), np.s_[:], z * 0.5),
        (Edit(Z, "add", value[0].ravel(), positions=-1), np.s_[-1], z[-1] + value[0]),
        (Edit(Z, "set", value), np.s_[:], value),
        (Edit(Z, "set", value[:2], positions=np.array([4, 1])), np.s_[[4, 1]], value[:2]),
        (Edit(Z, "add", value[0, 0], heads=[2, 0]), np.s_[:, [2, 0]], z[:, [2, 0]] + value[0, 0]),
        (Edit(Z, "set", value[:, :2], heads=[2, 0]), np.s_[:, [2, 0]], value[:, :2]),
        (Edit(Z, "set", value.reshape(len(IDS), -1), heads=1), np.s_[:, 1], value[:, 1]),
        (Edit(Z, lambda rows: -rows, positions=range(2, 4), heads=1), np.s_[2:4, 1], -z[2:4, 1]),
        (Edit(Z, "add", lambda rows: rows), np.s_[:], 2 * z),
        (Edit(Z, lambda rows: rows.fill(3)), np.s_[:], 3),
        (
            Edit(Z, lambda rows, at: rows * at[:, None], positions=[5, 2], with_positions=True),
            np.s_[[2, 5]],
            z[[2, 5]] * [[[2]], [[5]]],
        ),
        (Edit(Z, "set", 1, positions=[]), np.s_[:], z),
    ]:
        whole = z.copy()
        whole[place] = expected
        assert np.array_equal(llama.activations(IDS, Z, edits=edit)[Z], whole.reshape(len(IDS), -1)), edit


def test_edits_apply_in_the_order_of_the_pass_and_then_of_the_list(llama):
    post = "blocks.0.hook_resid_post"
    plain = llama.activations(IDS, post)[post]
    for double in (Edit(post, "scale", 2), Edit(post, lambda rows: 2 * rows)):
        for clear in (Edit(RESID, "set", 7, 0), Edit(RESID, lambda rows: rows.fill(7), positions=0)):
            found = llama.activations(IDS, [post, RESID], edits=[clear, Edit(post, "add", 1), double])
            assert np.array_equal(found[post], (plain + 1) * 2)
            assert np.array_equal(found[RESID][1:], found[post][1:]) and (found[RESID][0] == 7).all()


def test_scores_and_patterns_change_only_for_keys_that_are_seen(llama):
    plain = llama.activations(IDS, PATTERN)[PATTERN]
    even = llama.activations(IDS, PATTERN, edits=[Edit(SCORES, "scale", 0, heads=1)])[PATTERN]
    assert_close(even[1], np.tril(np.ones_like(even[1])) / np.arange(1, len(IDS) + 1)[:, None])
    assert np.array_equal(even[0], plain[0])
    hidden = Edit(SCORES, "add", np.where(np.arange(len(IDS)) == 2, -np.inf, 0))
    assert (llama.activations(IDS, PATTERN, edits=[hidden])[PATTERN][:, :, 2] == 0).all()
    ones = llama.activations(IDS, PATTERN, edits=[Edit(PATTERN, "set", 1)])[PATTERN]
    assert np.array_equal(ones, np.tril(np.ones_like(ones)))


def test_a_batch_takes_one_list_of_edits_or_one_for_each_input(llama):
    inputs, taps = [IDS, IDS[:3], IDS[2:]], ["blocks.0.hook_resid_post", "blocks.1.hook_resid_post"]
    own = [[Edit(RESID, "add", vector(llama), -1)], [], [Edit(PATTERN, np.sqrt)]]
    for given, each in ((own, own), (own[0], [own[0]] * 3)):
        found = llama.activations(inputs, taps, edits=given)
        for index, ids in enumerate(inputs):
            for tap, alone in llama.activations(ids, taps, edits=each[index]).items():
                assert np.array_equal(found[tap][index], alone)
    with pytest.raises(strop.Error, match="3 inputs, but there are 2 lists"):
        llama.activations(inputs, taps, edits=own[:2])


def test_an_encoder_takes_edits():
    model, last = strop.load(ENCODERS / "bert"), "blocks.1.hook_resid_post"
    other = IDS[::-1]
    patch = Edit(RESID, "set", model.activations(other, RESID)[RESID])
    assert np.array_equal(model.activations(IDS, last, edits=[patch])[last], model.activations(other, last)[last])


def mixed_edits(model):
    last = [tap for tap in model.taps if tap.endswith("hook_pattern")][-1]
    return [
        [],
        [Edit(RESID, "add", vector(model, 1))],
        [Edit(RESID, "add", vector(model, 2))],
        [Edit(RESID, "add", vector(model, 2), positions=[2, 30])],
        [Edit(RESID, lambda rows: np.roll(rows, 1, axis=1))],
        [Edit(last, "scale", 9, heads=0), Edit("blocks.0.ln1.hook_normalized", "scale", -1)],
    ]


@pytest.mark.parametrize("name", ["llama", "qwen3_5"])
@pytest.mark.parametrize("limits", [{}, {"cache_mb": 0.001}], ids=["shared", "preempted"])
def test_requests_with_different_edits_get_what_they_would_alone(name, limits):
    reference = strop.load(MODELS / name, threads=1, draft="none")
    prompt, options = IDS * 4, {"max_tokens": 20, "min_tokens": 20}
    edits = mixed_edits(reference)
    alone = [reference.generate(prompt, edits=own, **options) for own in edits]
    assert len({tuple(each.ids) for each in alone}) >= len(edits) - 1
    model = strop.load(MODELS / name, threads=2, **limits)
    streams = [model.stream(prompt, edits=own, **options) for own in edits]
    with ThreadPoolExecutor(len(edits)) as pool:
        assert list(pool.map(lambda stream: (list(stream), stream.result)[1], streams)) == alone
    assert model.generate_batch([prompt, prompt], edits=edits[3], **options) == [alone[3]] * 2


@pytest.mark.parametrize("name", KINDS)
def test_generation_has_the_bits_of_one_pass(name):
    model = strop.load(MODELS / name, threads=2)
    last = [tap for tap in model.taps if tap.endswith("hook_resid_post")][-1]
    edits = [edit for own in mixed_edits(model)[1::2] for edit in own]
    rows = []
    ids = model.generate(IDS, 30, min_tokens=30, edits=[*edits, Edit(last, rows.append)]).ids
    assert np.array_equal(np.concatenate(rows), model.activations(IDS + ids[:-1], last, edits=edits)[last])
    assert model.generate(IDS, 30, min_tokens=30, edits=edits).ids == ids


def test_drafts_change_nothing_and_no_function_sees_one():
    drafting, plain = (strop.load(MODELS / "llama", draft=draft) for draft in (MODELS / "llama", "none"))
    edits = [Edit(RESID, "add", vector(plain), positions=range(0, 60, 3))]
    drafted = strop.load(MODELS / "llama").generate(IDS * 4, 60, edits=[Edit(RESID, "set", vector(plain))])
    assert drafted.accepted_tokens > 0
    assert drafted == plain.generate(IDS * 4, 60, edits=[Edit(RESID, "set", vector(plain))])
    assert drafting.generate(IDS, 60, edits=edits) == plain.generate(IDS, 60, edits=edits)
    seen = []
    watch = Edit(RESID, lambda rows, positions: seen.extend(positions), with_positions=True)
    count = len(drafting.generate(IDS * 4, 20, min_tokens=20, edits=[watch]).ids)
    assert seen == list(range(len(IDS) * 4 + count - 1))


def test_beams_follow_edits_of_the_encoder_and_the_decoder():
    model, other = strop.load(TRANSLATORS / "flan-t5"), IDS[::-1]
    tap = "encoder.blocks.1.hook_resid_pre"
    patch = Edit(tap, "set", model.activations(other, tap)[tap])
    expected = model.generate(other, 12, beams=3)
    assert model.generate(IDS, 12, beams=3, edits=[patch]) == expected != model.generate(IDS, 12, beams=3)
    tap = "decoder.blocks.1.hook_mlp_out"
    scaled = model.generate(other, 12, beams=3, edits=[Edit(tap, "scale", -4)])
    assert scaled == model.generate(other, 12, beams=3, edits=[Edit(tap, lambda rows: -4 * rows)]) != expected


def test_only_equal_edits_share_a_cached_prompt():
    model = strop.load(MODELS / "llama")
    edits = mixed_edits(model)
    assert [model.generate(IDS * 5, 2, edits=own).cached_tokens for own in edits] == [0] * 6
    assert [model.generate(IDS * 5, 2, edits=own).cached_tokens for own in mixed_edits(model)] == [
        34,
        34,
        34,
        34,
        0,
        34,
    ]


def test_an_exception_ends_only_its_own_request():
    model = strop.load(MODELS / "granitemoehybrid")
    options = {"max_tokens": 20, "min_tokens": 20}
    expected = model.generate(IDS * 3, cache_scope="first", **options)

    def fragile(rows, positions):
        if 9 in positions:
            raise ZeroDivisionError("at nine")

    edit = Edit(RESID, fragile, with_positions=True)
    failing = [model.stream(prompt, edits=[edit], **options) for prompt in (IDS, IDS * 2)]
    assert model.generate(IDS * 3, **options) == expected
    for call in (*(lambda s=stream: list(s) for stream in failing), lambda: model.logits(IDS * 2, edits=[edit])):
        with pytest.raises(ZeroDivisionError, match="at nine") as raised:
            call()
        assert traceback.extract_tb(raised.tb)[-1].name == "fragile"
    assert len(failing[0].result.ids) == 3


def test_an_interrupted_function_leaves_its_stream_usable(llama):
    interrupts = [KeyboardInterrupt]

    def once(rows, positions):
        if interrupts and positions[0] == 9:
            raise interrupts.pop()

    stream = llama.stream(IDS, 8, edits=[Edit(RESID, once, with_positions=True)])
    with pytest.raises(KeyboardInterrupt):
        list(stream)
    list(stream)
    assert stream.result == llama.generate(IDS, 8)


def test_a_function_may_call_another_model_but_not_its_own(llama):
    other = strop.load(MODELS / "llama", threads=2)
    patch = Edit(RESID, lambda rows: other.activations(IDS[::-1], RESID)[RESID])
    assert np.array_equal(llama.logits(IDS, edits=[patch]), llama.logits(IDS[::-1]))
    for run in (llama.logits, llama.generate):
        for again in (llama.logits, llama.generate):
            with pytest.raises(strop.Error, match="inside its own pass"):
                run(IDS, edits=[Edit(RESID, lambda rows, again=again: again(IDS))])


def test_streams_with_functions_can_be_dropped_while_others_run(llama):
    def work(seed):
        for _ in range(15):
            stream = llama.stream("The razor", 30, edits=[Edit(RESID, lambda rows: rows + seed)])
            next(stream, None)

    threads = [threading.Thread(target=work, args=(seed,), daemon=True) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()

    def function(rows):
        return rows

    held = weakref.ref(function)
    llama.generate(IDS, 3, edits=[Edit(RESID, function)])
    del function
    gc.collect()
    assert held() is None


def test_python_exits_while_a_thread_is_in_a_function():
    code = f"""
import strop, threading, time
model, inside = strop.load({str(MODELS / "llama")!r}), threading.Event()
edit = strop.Edit({RESID!r}, lambda rows: inside.set() or time.sleep(0.001))
threading.Thread(target=lambda: model.generate([5], 2000, min_tokens=2000, edits=[edit]), daemon=True).start()
inside.wait()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("blocks.1.resid_post", "add", 1), "no tap .*nearest are blocks.1.hook_resid_post"),
        ((RESID, "subtract", 1), "kind must be"),
        ((RESID, "add"), "it has no value"),
        ((RESID, "add", "much"), "real numbers"),
        ((RESID, "add", np.nan), f"{RESID}: its value holds NaN"),
        ((RESID, "add", np.ones(3)), rf"{RESID}: its value has the shape \[3\]"),
        ((RESID, "add", np.ones((3, 1))), r"shape \[3, 1\]"),
        ((RESID, "add", 1, [7]), "position 7 is outside the 7 tokens"),
        ((RESID, "add", 1, [-8]), "position -8 is outside"),
        ((RESID, "add", 1, [6, -1]), "position 6 is named twice"),
        ((RESID, "add", 1, [0.5]), "must be an integer"),
        ((RESID, "add", 1, np.ones(7, bool)), "not a mask"),
        ((RESID, "add", 1, None, [0]), "has no heads"),
        ((Z, "add", 1, None, [99]), "there is no head 99"),
        ((PATTERN, "add", np.ones(6)), r"shape \[6\].*\[7\] keys"),
        ((PATTERN, "add", np.ones((7, 7))), r"shape \[7, 7\]"),
        ((PATTERN, "add", -np.inf), "infinity"),
        ((RESID, lambda rows: rows[1:]), r"result has the shape \[6, \d+\], but it was given \[7"),
        ((RESID, lambda rows: rows * np.inf), "gave NaN or infinity at position 0"),
        (("blocks.1.ln2.hook_normalized", "scale", 1e38), "with these edits, and not without"),
    ],
)
def test_a_wrong_edit_is_named(llama, arguments, message):
    with pytest.raises(strop.Error, match=message):
        llama.logits(IDS, edits=[Edit(*arguments)])


def test_other_mistakes_are_named(llama):
    rows = llama.activations(IDS, RESID)[RESID]
    indices = Edit("blocks.0.mlp.hook_expert_indices", "add", 99)
    for call, message in [
        (lambda: llama.logits(IDS[1:], edits=[Edit(RESID, "set", rows)]), "7 rows for 6 positions"),
        (lambda: llama.generate(IDS, edits=[Edit(RESID, "set", rows)]), "Give their positions"),
        (lambda: llama.generate(IDS, 4, edits=[Edit(RESID, "set", 0, 11)]), "position 11 .* the 4 that may follow"),
        (lambda: llama.generate_batch([IDS, [5]], edits=[Edit(RESID, "set", 0, -2)]), "prompt 2 of 2: .*position -2"),
        (lambda: llama.logits(IDS, edits=[RESID]), "list of strop.Edit"),
        (lambda: llama.patch_sweep(IDS, [[], Edit(RESID, "set", 0, 9)]), "variant 2 of 2: .*position 9"),
        (lambda: llama.patch_sweep(IDS, [[]], positions=7), "position 7"),
        (lambda: llama.patch_sweep(IDS, [[]], tokens=[10**6]), "token id 1000000"),
        (lambda: strop.load(MODELS / "mixtral").logits(IDS, edits=[indices]), "different whole numbers from 0 to"),
    ]:
        with pytest.raises(strop.Error, match=message):
            call()


def test_cuda_gives_the_cpu_s_results(built):
    code = f"""
cpu, cuda = (strop.load({str(MODELS / "llama")!r}, device=device) for device in ("cpu", "cuda"))
ids, steer = {IDS}, strop.Edit({RESID!r}, "add", 0.5, positions=range(7))
edits = [steer, strop.Edit({Z!r}, np.tanh, heads=1), strop.Edit("blocks.0.ln2.hook_normalized", "scale", 2)]
np.testing.assert_allclose(cuda.logits(ids, edits=edits), cpu.logits(ids, edits=edits), atol=1e-4)
np.testing.assert_allclose(cuda.patch_sweep(ids, edits[1:]), cpu.patch_sweep(ids, edits[1:]), atol=1e-4)
for own in ([steer], [strop.Edit({RESID!r}, "add", 0.5, positions=[7, 9])], edits):
    assert cuda.generate(ids, 8, edits=own) == cpu.generate(ids, 8, edits=own)
"""
    run_python(code, PYTHONPATH=built / "stand_in")
