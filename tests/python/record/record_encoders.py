"""Writes tests/data/encoders: tiny checkpoints with every parameter random, and what the references make of them.

Each folder's reference.bin is a safetensors file. For an embedding model it has sentence-transformers' `vectors` of
TEXTS, and `query_vectors` if it has that prompt. For a reranker it has CrossEncoder's `scores` for each of QUERIES.
All have the `ids` of LONG's start and transformers' `hidden` states after the first layer for them.

Run it from the repository's root, with tests/python/support and the package on PYTHONPATH.
"""

import json
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from random_models import randomize
from recorded import read_safetensors, write_safetensors
from recorded_encoders import EMBEDDERS, ENCODERS, LONG, QUERIES, RERANKERS, TEXTS
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WIDTH = 20
SIZES = {"hidden_size": WIDTH, "intermediate_size": 28, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT = {"max_position_embeddings": 300, "layer_norm_eps": 1e-4}
MODERNBERT = {
    "num_hidden_layers": 3,
    "global_attn_every_n_layers": 2,
    "local_attention": 6,
    "max_position_embeddings": 300,
    "norm_bias": True,
    "attention_bias": True,
    "mlp_bias": True,
    "pad_token_id": 1,
} | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
QWEN3 = {"num_key_value_heads": 1, "head_dim": 6, "max_position_embeddings": 600}
WORDS = ["the", "razor", "keen", "strop", "The", "edge", "世", "ü", "ß"]
MARKS = ["<s>", "<pad>", "</s>", "<unk>"]


def wordpiece(lowercase: bool = True):
    letters = [*string.ascii_letters, "ß"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *".,'[]"]
    pieces += [f"##{piece}" for piece in [*letters, "ing", "in"]]
    vocab = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    return transformers.BertTokenizer(vocab, do_lower_case=lowercase)


def unigram():
    pieces = ["▁", *(f"▁{word}" for word in WORDS), *string.ascii_letters, *".,"]
    scored = [(piece, -2 - number / 16) for number, piece in enumerate(pieces)]
    return transformers.XLMRobertaTokenizer([*((mark, 0.0) for mark in [*MARKS, "<mask>"]), *scored])


def byte_pairs():
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("e", "n"), ("o", "r")]
    pieces = [*MARKS, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), "<mask>"]
    return transformers.RobertaTokenizer({piece: number for number, piece in enumerate(pieces)}, merges)


def generic(single: str):
    backend = byte_pairs().backend_tokenizer
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=single, pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return transformers.TokenizersBackend(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>")


def checkpoint(folder: Path, class_name: str, tokenizer, **settings) -> Path:
    kind = getattr(transformers, class_name)
    model = kind(kind.config_class(**SIZES | settings, vocab_size=len(tokenizer)))
    randomize(model, len(folder.name))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def with_modules(kind, source: Path, folder: Path, later: list, **options) -> None:
    for seed, module in enumerate(later):
        randomize(module, seed)
    kind(modules=[modules.Transformer(str(source)), *later], **options).save(str(folder), create_model_card=False)


def write_json(path: Path, content) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n")


def older_bert(folder: Path) -> None:
    """As sentence-transformers 2 and Google wrote them: switches for pooling, vocab.txt, gamma and beta."""
    tokenizer = wordpiece(lowercase=False)
    checkpoint(folder, "BertForPreTraining", tokenizer, **BERT, hidden_act="relu")
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("".join(f"{p}\n" for p in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))))
    tensors = read_safetensors(folder / "model.safetensors")
    renamed = {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in tensors.items()}
    write_safetensors(folder / "model.safetensors", renamed)
    listed = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    write_json(
        folder / "modules.json",
        [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{name}"}
            for number, (path, name) in enumerate(listed.items())
        ],
    )
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 40, "do_lower_case": True})
    switches = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": WIDTH} | switches)


def write_checkpoints(scratch: Path) -> None:
    prompts = {"query": "the edge, ", "document": "keen "}
    with_modules(
        SentenceTransformer,
        checkpoint(scratch / "bert", "BertModel", wordpiece(), **BERT),
        ENCODERS / "bert",
        [
            modules.Pooling(WIDTH, modules.Pooling.POOLING_MODES[::-1], include_prompt=False),
            modules.Dense(6 * WIDTH, 19),
            modules.LayerNorm(19),
            modules.Dense(19, 35, bias=False, activation_function=torch.nn.Identity()),
            modules.Normalize(),
        ],
        prompts=prompts,
        default_prompt_name="document",
    )
    older_bert(ENCODERS / "bert-older")
    limited = unigram()
    limited.model_max_length = 298
    checkpoint(ENCODERS / "xlm-roberta", "XLMRobertaForMaskedLM", limited, **BERT, type_vocab_size=1)
    modern = checkpoint(scratch / "modern", "ModernBertModel", generic("<s> $A </s>"), **MODERNBERT)
    first = [modules.Pooling(WIDTH, "cls"), modules.Normalize()]
    with_modules(SentenceTransformer, modern, ENCODERS / "modernbert", first, truncate_dim=17)
    for name, pooling, tied in [("qwen3-last", "lasttoken", False), ("qwen3-mean", "mean", True)]:
        source = checkpoint(scratch / name, "Qwen3Model", generic("$A </s>"), **QWEN3, tie_word_embeddings=tied)
        later = [modules.Pooling(WIDTH, pooling, include_prompt=not tied), modules.Normalize()]
        with_modules(SentenceTransformer, source, ENCODERS / name, later, prompts=prompts)

    source = checkpoint(scratch / "pairs", "BertForSequenceClassification", wordpiece(), **BERT, num_labels=1)
    reranker = CrossEncoder(str(source), max_length=64, activation_fn=torch.nn.Tanh())
    reranker.save(str(ENCODERS / "bert-reranker"), create_model_card=False)
    limited = byte_pairs()
    limited.model_max_length = 101
    folder = checkpoint(
        ENCODERS / "roberta-reranker", "RobertaForSequenceClassification", limited, **BERT, num_labels=1
    )
    (folder / "tokenizer.json").unlink()
    limited.backend_tokenizer.model.save(str(folder))
    checkpoint(
        ENCODERS / "modernbert-reranker",
        "ModernBertForSequenceClassification",
        generic("<s> $A </s>"),
        **MODERNBERT,
        num_labels=1,
        classifier_pooling="mean",
        sentence_transformers={"activation_fn": "torch.nn.modules.linear.Identity"},
    )
    head = [
        modules.Pooling(WIDTH, "cls"),
        modules.Dense(WIDTH, WIDTH, activation_function=torch.nn.GELU()),
        modules.Dense(WIDTH, 1, activation_function=None, module_output_name="scores"),
    ]
    with_modules(CrossEncoder, modern, ENCODERS / "modernbert-modular-reranker", head)


def record(name: str) -> None:
    folder = ENCODERS / name
    if name in RERANKERS:
        model = CrossEncoder(str(folder))
        results = {"scores": np.stack([model.predict([(query, text) for text in TEXTS]) for query in QUERIES])}
    else:
        model = SentenceTransformer(str(folder))
        results = {"vectors": model.encode(TEXTS)}
        if model.prompts.get("query"):
            results["query_vectors"] = model.encode(TEXTS, prompt_name="query")
    ids = transformers.AutoTokenizer.from_pretrained(folder)(LONG).input_ids[:270]
    with torch.no_grad():
        outputs = transformers.AutoModel.from_pretrained(folder)(torch.tensor([ids]), output_hidden_states=True)
    results |= {"ids": np.array(ids, np.int32), "hidden": outputs.hidden_states[1][0, ::30].numpy()}
    write_safetensors(folder / "reference.bin", results)
    if (path := folder / "tokenizer.json").exists():
        path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False) + "\n")


if __name__ == "__main__":
    shutil.rmtree(ENCODERS, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch_folder:
        write_checkpoints(Path(scratch_folder))
    for recorded_name in EMBEDDERS + RERANKERS:
        record(recorded_name)
