"""Trains an SAELens autoencoder on GPT-2's residual stream from a store, splices it in, and gives the loss recovered.

CORPUS is plain text with a document on each line. Its last documents are held out. Needs sae-lens.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer

import strop

MODEL = "openai-community/gpt2"
TAP = "blocks.6.hook_resid_post"
CONTEXT, BATCH, ACTIVE = 128, 256, 32
MAX_NORM_RATIO = 10


def train(store: strop.Store, features: int, steps: int) -> TopKTrainingSAE:
    torch.manual_seed(0)
    epochs = (store.batches(TAP, BATCH, seed, max_norm_ratio=MAX_NORM_RATIO) for seed in itertools.count())
    batches = map(torch.from_numpy, itertools.chain.from_iterable(epochs))
    autoencoder = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=store.taps[TAP], d_sae=features, k=ACTIVE))
    autoencoder.b_dec.data = next(batches).mean(0)
    plan = SAETrainerConfig(total_training_samples=steps * BATCH, train_batch_size_samples=BATCH, lr=3e-3, lr_end=3e-3)
    return SAETrainer(plan, autoencoder, batches).fit()


def splice(replace, limit: float) -> strop.Edit:
    """Rows of outlying norm were not trained on, so they pass unchanged."""

    @torch.no_grad()
    def edit(rows: np.ndarray) -> torch.Tensor:
        x = torch.from_numpy(rows)
        return torch.where(x.norm(dim=1, keepdim=True) > limit, x, replace(x))

    return strop.Edit(TAP, edit)


def loss(model: strop.Model, windows: list[list[int]], edits: list[strop.Edit]) -> float:
    """The mean cross-entropy of a next token, in nats."""
    total = 0.0
    for ids in windows:
        logits = torch.from_numpy(model.logits(ids[:-1], edits=edits))
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="sum").item()
    return total / sum(len(ids) - 1 for ids in windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", metavar="CORPUS", type=Path)
    parser.add_argument("store", metavar="STORE", help="a folder for the activations; a second run reuses it")
    parser.add_argument("--features", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--held-out", type=int, default=20, help="documents that the loss is measured on")
    arguments = parser.parse_args()
    documents = [line for line in arguments.corpus.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if not 0 < arguments.held_out < len(documents):
        parser.error(f"--held-out must be above 0, and below the corpus's {len(documents)} documents")

    model = strop.load(MODEL)
    store = strop.capture(model, documents[: -arguments.held_out], TAP, arguments.store, context=CONTEXT)
    limit = MAX_NORM_RATIO * store.median_norm(TAP)
    print(f"{len(store)} rows of {TAP}; {len(store.rows_above_norm(TAP, limit))} have an outlying norm")
    autoencoder = train(store, arguments.features, arguments.steps)

    encoded = (model.tokenizer.encode(text)[:CONTEXT] for text in documents[-arguments.held_out :])
    windows = [ids for ids in encoded if len(ids) > 1]
    clean = loss(model, windows, [])
    spliced = loss(model, windows, [splice(autoencoder, limit)])
    zeroed = loss(model, windows, [splice(torch.zeros_like, limit)])
    print(f"loss: {clean:.3f} clean, {spliced:.3f} with the autoencoder, {zeroed:.3f} with zeros in its place")
    print(f"loss recovered: {(zeroed - spliced) / (zeroed - clean):.1%}")


if __name__ == "__main__":
    main()
