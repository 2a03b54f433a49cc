"""Decodes a quantised folder's tensors by docs/reference/formats.md alone."""

import numpy as np
from recorded import read_safetensors, restate

PLAIN = {"q8": 8, "q6": 6, "q5": 5, "q4": 4, "q3": 3, "ternary": 2}
ROTATED = {f"r{bits}": bits for bits in (8, 6, 5, 4, 3, 2)}
ZEROS = {8: 0, 6: 32, 5: 16, 4: 8, 3: 4, 2: 1}
FIVE_BITS = [*range(10), 11, 13, 15, 17, 20, 25]
LEVELS = {
    "r5": FIVE_BITS + [-1 - level for level in FIVE_BITS],
    "r4": [-27, -21, -17, -13, -10, -7, -4, -1, 2, 5, 8, 11, 15, 20, 26, 34],
    "r3": [-24, -15, -8, -2, 4, 10, 18, 30],
    "r2": [-23, -5, 11, 32],
}
MULTIPLES = np.array([-92, -81, -74, -69, -65, -61, -56, -51, 49, 55, 59, 63, 67, 72, 78, 89])
SIGN_WORDS = [0x82C5A885, 0x4CB86161, 0xEDD68A5A, 0x92ABE7E5, 0x3CD30A61, 0x5AD9E57E, 0x1B6127AA, 0x69773746]
# The most that a matrix may differ from its original, by the bits of a code.
ERRORS = {8: 0.01, 6: 0.03, 5: 0.06, 4: 0.12, 3: 0.25, 2: 0.5}


def block_levels(data, name, bits):
    """From [panels, bytes] to [panels, 16 columns, 32 inputs]."""
    planes = data.reshape(len(data), bits, 16, 4).swapaxes(0, 1).astype(np.int32)

    def code(g):
        if bits == 8:
            return planes[g].astype(np.int8)
        if bits == 2:
            return planes[g // 4] >> g % 4 * 2 & 3
        if bits == 3:
            return planes[g // 2] >> g % 2 * 3 & 7 if g < 6 else planes[g - 6] >> 6 | (planes[2] >> g & 1) << 2
        nibble = planes[g % 4] >> g // 4 * 4 & 15
        if bits == 5:
            return nibble | (planes[4] >> g & 1) << 4
        return nibble if bits == 4 else nibble | (planes[4 + g // 4] >> g % 4 * 2 & 3) << 4

    codes = np.concatenate([code(g) for g in range(8)], axis=-1)
    return np.array(LEVELS[name])[codes] if name in LEVELS else codes - ZEROS[bits]


def rotate_back(weights):
    first, depth = 0, weights.shape[1]
    for length in (256, 128, 64, 32):
        hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(length)] for i in range(length)])
        while first + length <= depth:
            signs = [(-1) ** (SIGN_WORDS[k // 32 % 8] >> k % 32 & 1) for k in range(first, first + length)]
            piece = weights[:, first : first + length]
            piece[:] = piece @ hadamard / length**0.5 * signs
            first += length
    return weights


def decode(tensor, name, shape):
    bits, rest, blocks = (PLAIN | ROTATED)[name], tensor.reshape(len(tensor), -1), []

    def take(size):
        nonlocal rest
        taken, rest = rest[:, :size].copy(), rest[:, size:]
        return taken

    for block in range(-(-shape[1] // 32)):
        if name in PLAIN:
            scales = take(32).view("<f2").astype(np.float64)
        elif block % 8 == 0:
            scales = span_scales = (take(32).view("<u2").astype(np.uint32) << 16).view(np.float32).astype(np.float64)
            choices = take(64).view("<u4") if bits < 8 else None
        if name in ROTATED and bits < 8:
            scales = span_scales * MULTIPLES[choices >> block % 8 * 4 & 15]
        blocks.append(block_levels(take(64 * bits), name, bits) * scales[..., None])
    assert rest.size == 0
    weights = np.concatenate(blocks, axis=-1).reshape(len(tensor) * 16, -1)[: shape[0], : shape[1]]
    return (rotate_back(weights) if name in ROTATED else weights).astype(np.float32)


def replace_with_decoded(tensors, folder):
    """Gives a tied Llama's tensors the folder's weights, which must be near them. Returns the stored formats."""
    stored, seen = read_safetensors(folder / "model.safetensors"), set()
    for key in (key for key in stored if key.startswith("packed.")):
        matrix, name = key.removeprefix("packed.").rsplit(".", 1)
        tensor = "model.embed_tokens.weight" if matrix == "lm_head" else f"model.{matrix}.weight"
        original = tensors[tensor] if tensors[tensor].dtype == np.float32 else restate(tensors[tensor], "F32")
        assert stored[tensor].shape == (0, *original.shape)
        tensors[tensor] = decode(stored[key], name, original.shape)
        assert np.linalg.norm(tensors[tensor] - original) < ERRORS[(PLAIN | ROTATED)[name]] * np.linalg.norm(original)
        seen.add(name)
    return seen
