"""Finds where GPT-2 keeps the name that should come next, by activation patching, and draws two heat maps.

Usage: python examples/activation_patching.py PICTURE.png

Each prompt has a corrupted twin that repeats the other name. One activation of the twin's run is replaced by that of
the clean run. The score is 0 if that changes nothing, and 1 if it brings the clean answer back. Needs matplotlib.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import strop

TEMPLATE = "<|endoftext|>When{first} and{second} went to the store,{giver} gave the bag to"
NAMES = [(" John", " Mary"), (" Amy", " Tom")]

model = strop.load("openai-community/gpt2")
encode = model.tokenizer.encode


def recovered(giver: str, receiver: str) -> tuple[np.ndarray, np.ndarray]:
    """The scores by layer and position, and by layer and head."""
    clean, corrupted = (encode(TEMPLATE.format(first=giver, second=receiver, giver=name)) for name in (giver, receiver))
    answers = encode(receiver + giver)
    best, worst = (model.logits(ids)[-1, answers] @ [1, -1] for ids in (clean, corrupted))

    def scores(patches: list[strop.Edit]) -> np.ndarray:
        lead = model.patch_sweep(corrupted, patches, tokens=answers) @ [1, -1]
        return ((lead - worst) / (best - worst)).reshape(12, -1)

    residuals = model.activations(clean, "blocks.*.hook_resid_pre")
    heads = model.activations(clean, "blocks.*.attn.hook_z")
    return (
        scores([strop.Edit(tap, "set", rows[at], at) for tap, rows in residuals.items() for at in range(len(clean))]),
        scores([strop.Edit(tap, "set", rows[-1], -1, head) for tap, rows in heads.items() for head in range(12)]),
    )


by_position, by_head = (np.mean(maps, axis=0) for maps in zip(*(recovered(*pair) for pair in NAMES), strict=True))
ids = encode(TEMPLATE.format(first=NAMES[0][0], second=NAMES[0][1], giver=NAMES[0][0]))
words = ["(start)", *(model.tokenizer.decode([token]) for token in ids[1:])]

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.6), layout="constrained")
for axes, scores, title in ((left, by_position, "Residual stream"), (right, by_head, "Heads, at the last token")):
    limit = np.abs(scores).max()
    figure.colorbar(axes.imshow(scores, cmap="RdBu", vmin=-limit, vmax=limit), label="share of the answer recovered")
    axes.set(title=title, ylabel="layer", yticks=range(12))
left.set_xticks(range(len(words)), words, rotation=90)
right.set(xlabel="head", xticks=range(12))
figure.savefig(sys.argv[1])

for rank, index in enumerate(np.argsort(-by_head, axis=None)[:4], 1):
    print(f"{rank}. head {index // 12}.{index % 12} recovers {by_head.flat[index]:.0%}")
