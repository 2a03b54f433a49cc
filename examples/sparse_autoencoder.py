"""Captures GPT-2's residual stream, trains a small top-k sparse autoencoder on it, and shows what features respond to.

Usage: python examples/sparse_autoencoder.py CORPUS STORE

CORPUS has a document on each line; 20,000 words are enough to see something. Needs torch.
"""

import sys

import torch

import strop

MODEL = "openai-community/gpt2"
TAP = "blocks.3.hook_resid_post"
CONTEXT = 128
FEATURES, ACTIVE, BATCH, EPOCHS = 1024, 16, 256, 4


class Autoencoder(torch.nn.Module):
    def __init__(self, sample: torch.Tensor) -> None:
        super().__init__()
        self.mean, self.spread = sample.mean(0), sample.std(0).mean()
        directions = torch.nn.functional.normalize(torch.randn(FEATURES, sample.shape[1]))
        self.encoder = torch.nn.Parameter(directions.clone())
        self.decoder = torch.nn.Parameter(directions)

    def features(self, x: torch.Tensor) -> torch.Tensor:
        scores = (x - self.mean) / self.spread @ self.encoder.T
        best = scores.topk(ACTIVE)
        return torch.zeros_like(scores).scatter(1, best.indices, best.values.relu())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.features(x) @ self.decoder * self.spread + self.mean


def batches(store: strop.Store, seed: int | None):
    """Yields values and their row numbers. GPT-2 has no BOS, so a window's first token takes on its huge norm."""
    for values, rows in store.batches(TAP, BATCH, seed, with_rows=True):
        later = store.labels(rows).positions % CONTEXT != 0
        yield torch.from_numpy(values[later]), rows[later]


def train(store: strop.Store) -> Autoencoder:
    torch.manual_seed(0)
    autoencoder = Autoencoder(next(batches(store, 0))[0])
    optimizer = torch.optim.Adam(autoencoder.parameters(), lr=2e-3)
    for epoch in range(EPOCHS):
        losses = []
        for x, _ in batches(store, seed=epoch):
            loss = (autoencoder(x) - x).square().sum() / (x - autoencoder.mean).square().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch + 1}: {1 - sum(losses) / len(losses):.0%} of the variance explained")
    return autoencoder


@torch.no_grad()
def show_features(store: strop.Store, autoencoder: Autoencoder, count: int = 3, contexts: int = 6) -> None:
    # Each feature's strongest rows so far.
    strengths, places = torch.zeros(contexts, FEATURES), torch.zeros(contexts, FEATURES, dtype=torch.int64)
    for x, rows in batches(store, seed=None):
        strengths, order = torch.cat([strengths, autoencoder.features(x)]).topk(contexts, dim=0)
        places = torch.cat([places, torch.from_numpy(rows)[:, None].expand(-1, FEATURES)]).gather(0, order)

    tokenizer = strop.Tokenizer(MODEL)
    for feature in strengths[-1].topk(count).indices.tolist():
        print(f"\nfeature {feature}")
        for strength, row in zip(strengths[:, feature].tolist(), places[:, feature].tolist(), strict=True):
            near = store.labels(slice(max(row - 8, 0), row + 1))
            *before, token = near.tokens[near.documents == near.documents[-1]].tolist()
            print(f"{strength:6.1f}  {tokenizer.decode(before) + '[' + tokenizer.decode([token]) + ']'!r}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    captured = strop.capture(MODEL, sys.argv[1], TAP, sys.argv[2], context=CONTEXT)
    print(f"{len(captured)} rows of {TAP}")
    show_features(captured, train(captured))
