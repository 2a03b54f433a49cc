"""seeds.py TARGET FOLDER: writes a fuzz target's first inputs, made from tests/data, and the words worth trying."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
DATA = ROOT / "tests" / "data"
TEXT = "Héllo  wörld's <s>12 日本語。\n"
BLOCK_BYTES = {"q8": 544, "q6": 416, "q5": 352, "q4": 288, "q3": 224, "ternary": 160}


def read_json(path):
    return json.loads(path.read_bytes())


def split_safetensors(path):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def shapes_of(folder):
    header, _ = split_safetensors(folder / "model.safetensors")
    return {name: [entry["dtype"], entry["shape"]] for name, entry in header.items() if name != "__metadata__"}


def model_folders():
    return sorted([*DATA.glob("models/*"), *DATA.glob("translators/*"), DATA / "modernbert_translator"])


def model_of(folder):
    sections = {"config.json": read_json(folder / "config.json"), "model.shapes": shapes_of(folder)}
    if (folder / "tokenizer").is_dir():
        sections["tokenizer/config.json"] = read_json(folder / "tokenizer" / "config.json")
    return sections


def safetensors_seeds():
    for path in [DATA / "models/qwen2/model.safetensors", DATA / "stores/v1-q8/shard-0000001.safetensors"]:
        header, data = split_safetensors(path)
        kept = {name: entry for name, entry in header.items() if entry.get("data_offsets", [0, 0])[1] <= 8000}
        size = max(entry.get("data_offsets", [0, 0])[1] for entry in kept.values())
        yield {"header": kept, "data": data[:size], "config.json": {}}


def gguf_seeds():
    # The target adds the data. It starts after the last tensor's entry, whose name has a dot in it.
    for path in sorted(DATA.glob("gguf/*.gguf")):
        content = path.read_bytes()
        last = list(re.finditer(rb"\0{7}[a-z_0-9]+\.[a-z_0-9.]+[\1-\4]\0{3}", content[:16000]))[-1]
        yield {"header": content[: last.end() + 8 * content[last.end() - 4] + 12]}


def with_vocabulary(model, size):
    old = model["config.json"]["vocab_size"]
    shapes = model["model.shapes"].items()
    resized = {
        name: [dtype, [size if length == old else length for length in shape]] for name, (dtype, shape) in shapes
    }
    return {"config.json": model["config.json"] | {"vocab_size": size}, "model.shapes": resized}


def config_seeds():
    yield from (model_of(folder) for folder in model_folders())
    for name, tokenizer in {
        "t5": "t5",
        "flan-t5": "t5",
        "bart": "bart",
        "marian": "marian",
        "m2m100": "m2m100",
    }.items():
        folder = DATA / "translators" / name
        model = with_vocabulary(model_of(folder), 300) | {"copy": f"translation_tokenizers/{tokenizer}"}
        model |= {"from": "en", "to": "de"} if name == "m2m100" else {}
        yield model
        for line in (folder / "searches.jsonl").read_text().splitlines():
            yield {"generation_config.json": json.loads(line)["settings"], **model}
    for name in ["tokenizer/config.json", "config.json"]:
        yield {name: read_json(DATA / "modernbert_translator" / name), "copy": "modernbert_translator"}


def quantized_seeds():
    recorded = model_of(DATA / "quantized/v1")
    yield recorded
    yield {"config.json": recorded["config.json"], "copy": "quantized/v1"}
    yield from (model_of(folder) for folder in sorted(DATA.glob("encodings/*")) if folder.is_dir())
    formats = list(BLOCK_BYTES)
    for folder in model_folders():
        model = model_of(folder)
        model["config.json"]["quantization_config"] = recorded["config.json"]["quantization_config"]
        shapes = model.pop("model.shapes")
        for index, (name, (dtype, shape)) in enumerate(list(shapes.items())):
            if not re.search(r"(_proj|\.fc\d|\.[qkvo]|\.w[io]|\.Wo|\.down|_per_layer)\.weight$", name):
                continue
            columns, depth = reversed(shape) if "gpt2" in folder.name else shape
            blocks = [columns, -(-depth // 512)] if "_per_layer." in name else [-(-columns // 16), -(-depth // 32)]
            matrix = re.sub(r"^(model|transformer)\.(language_model\.)?|\.weight$", "", name)
            packing = formats[index % len(formats)]
            shapes[name] = [dtype, [0, *shape]]
            shapes[f"packed.{matrix}.{packing}"] = ["U8", [*blocks, BLOCK_BYTES[packing]]]
        yield {"model.shapes": shapes, **model, "filling": b"\x2c\x31\xad\xb0\x2e\x30\xaf"}


def tokenizer_seeds():
    for path in sorted(DATA.glob("tokenizers/*/tokenizer.json")):
        yield {"tokenizer.json": read_json(path), "text": TEXT}
    models = [entry["model"] for entry in read_json(DATA / "tokenizers/models.json")]
    parts = [entry["sections"] for entry in read_json(DATA / "tokenizers/parts.json")]
    parts += [{"decoder": entry["decoder"]} for entry in read_json(DATA / "tokenizers/decoders.json")]
    texts = read_json(DATA / "tokenizers/texts.json")
    for index, part in enumerate(parts):
        model = models[index % len(models)]
        yield {"tokenizer.json": {**part, "model": model}, "text": "abc " + texts[index % len(texts)]}
    types = {"marian-separate": "marian", "nllb": "m2m_100", "m2m100": "m2m_100"}
    for folder in sorted(DATA.glob("translation_tokenizers/*")):
        rest = {"config.json": {"model_type": types.get(folder.name, folder.name)}, "text": TEXT}
        rest |= {"from": "en", "to": "de"} if rest["config.json"]["model_type"] == "m2m_100" else {}
        for path in sorted(set(folder.iterdir()) - {folder / "expected.json"}):
            yield {path.name: path.read_bytes(), "copy": str(folder.relative_to(DATA)), **rest}
    for name in ["vocab.json", "joint.model"]:
        content = (DATA / "modernbert_translator" / name).read_bytes()
        config = {"model_type": "jmangatranslator-fast"}
        yield {name: content, "copy": "modernbert_translator", "config.json": config, "text": TEXT}


def constants_in(name):
    """The literals that a module of the Python tests assigns. Importing it would need their packages."""
    constants = {}
    for statement in ast.parse((ROOT / "tests" / "python" / name).read_text()).body:
        match statement:
            case ast.Assign([ast.Name(constant)], ast.Constant() | ast.Dict() as value):
                if not any(isinstance(node, ast.Name) for node in ast.walk(value)):
                    constants[constant] = ast.literal_eval(value)
    return constants


def template_seeds():
    known = constants_in("chat_templates.py") | constants_in("test_chat_template.py")
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": known["ARGUMENTS"]}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
    for name in ["TURNS", "HEADERS", "THOUGHTS", "MACROS"]:
        yield {"chat_template.jinja": known[name], "tokenizer_config.json": known["SPECIAL_TOKENS"]}
        yield {"chat_template.jinja": known[name], "variables": {"messages": messages, "eos_token": "."}}
    sources = ["{{ " + line + " }}" for line in known["EXPRESSIONS"].strip().splitlines()]
    for source in sources + known["STATEMENTS"].strip().splitlines():
        yield {"chat_template.jinja": source, "variables": {"messages": messages[:1], **known["DATA"]}}


def policy_seeds():
    policy = read_json(DATA / "policies/version-1.json")
    yield {"policy.json": policy, "weights": "policy.json"}
    yield {"weights": policy, "copy": "models/gemma4-ple"}
    for model in ["models/gemma4-ple", "models/gpt2", "quantized/v1", "translators/t5", "modernbert_translator"]:
        yield {"kv": "q4,keys.rope=q8,global.values=q2", "weights": "exact", "copy": model}
        yield {"weights": "q4,mlp=ternary,*.0.*=q3,kv=q1", "copy": model}


def tuning_seeds():
    tuning = read_json(DATA / "tuning/version-1.json")
    yield {"tuning.json": tuning}
    for entry in tuning["entries"]:
        small = entry | {"rows": 13, "columns": 37, "depth": 70}
        yield {"tuning.json": tuning | {"entries": [small]}}
        yield {"candidates.json": {"candidates": [entry["schedule"]]}, "shape": "9x33x40"}
        trial = {"schedule": entry["schedule"], "failure": None, "speedups": [1.0, 1.5], "final_speedups": [1.25]}
        logs = [small | {"seconds": 1.5, "selected": selected, "candidates": [trial] * 2} for selected in [1, None]]
        target = {key: tuning[key] for key in ["cpu", "isa", "threads", "kernel_hash"]}
        log = {"kind": "search", "status": "unfinished", "target": target, "request": "a", "matmuls": logs}
        yield {"results.json": log}


def store_seeds():
    for folder in sorted(DATA.glob("stores/*")):
        manifest = read_json(folder / "manifest.json")
        del manifest["checksum"]
        files = {"copy": str(folder.relative_to(DATA))}
        yield {"manifest": manifest, **files}
        yield {"manifest.json": (folder / "manifest.json").read_bytes(), **files}
        yield {"shard-0000001.safetensors": (folder / "shard-0000001.safetensors").read_bytes(), **files}
        for change in [{}, {"finished": False, "rows": 8}, {"part": {"index": 0, "count": 1}}]:
            yield {"manifest": manifest | change, "filling": b"\x01\x00\x00\x00\x2c\x31\xad\x00"}


def request_seeds():
    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    sampling = {"temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 1, "stop": ["ab"], "n": 2}
    penalties = {"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1, "logit_bias": {"3": 2}}
    chat = {"messages": messages, "max_tokens": 2}
    requests = [
        ("llama", "/v1/completions", {"prompt": "Hi", "max_tokens": 2, "logprobs": 2, **sampling}),
        ("llama", "/v1/completions", {"prompt": [[1, 2], [3]], "max_tokens": 2, "min_tokens": 1, **penalties}),
        ("llama", "/v1/chat/completions", {**chat, "logprobs": True, "top_logprobs": 2, **sampling, **penalties}),
        ("llama", "/v1/chat/completions", {**chat, "stream": True, "stream_options": {"include_usage": True}}),
        ("llama", "/v1/chat/completions", {**chat, "chat_template_kwargs": {"extra": {"a": [1]}}, "tools": []}),
    ]
    schema = {"type": "object", "properties": {"a": {"enum": [1, "b"]}}, "required": ["a"]}
    function, call = {"name": "f", "parameters": schema}, {"name": "f", "arguments": '{"a":1}'}
    called = {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": call}]}
    openai_tools = {
        "messages": [*messages, called, {"role": "tool", "tool_call_id": "c", "content": "r"}],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "max_tokens": 40,
    }
    items = [
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "t"}]},
        {"type": "function_call", "call_id": "c", **call},
        {"type": "function_call_output", "call_id": "c", "output": "r"},
    ]
    response = {
        "input": [*messages, *items],
        "instructions": "a",
        "reasoning": {"effort": "low"},
        "max_output_tokens": 40,
    }
    blocks = [{"type": "thinking", "thinking": "t"}, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "r"}], "is_error": True}
    turns = [messages[1], {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    message = {
        "messages": turns,
        "system": "a",
        "max_tokens": 40,
        "stop_sequences": ["ab"],
        "thinking": {"type": "enabled"},
    }
    shape = {"format": {"type": "json_schema", "schema": schema}}
    for way in [{}, {"stream": True}]:
        requests += [
            (
                "llama",
                "/v1/completions",
                {"prompt": "Hi", "max_tokens": 1, "echo": True, "logprobs": 1, "regex": "a+", **way},
            ),
            ("llama", "/v1/chat/completions", openai_tools | way),
            (
                "llama",
                "/v1/responses",
                {**response, "tools": [{"type": "function", **function}], "tool_choice": "required", **way},
            ),
            ("llama", "/v1/responses", {**response, "text": shape, **way}),
            (
                "llama",
                "/v1/messages",
                {**message, "tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "any"}, **way},
            ),
            ("llama", "/v1/messages", {**message, "output_config": shape, **way}),
        ]
    requests.append(("llama", "/v1/messages/count_tokens", message))
    for model in ["marian", "modernbert"]:
        requests += [
            (model, "/v1/chat/completions", {**chat, "stream": True, "stop": "a"}),
            (model, "/v1/completions", {"prompt": ["Hi. 日本語。", ""], "max_tokens": 2}),
            (model, "/translate", {"q": ["Hi. So?", "あ\n"], "source": "auto", "target": "", "format": "text"}),
            (model, "/translate", {"q": "<b>あ</b>", "format": "html", "alternatives": 2}),
            (model, "/detect", {"q": "Bonjour"}),
            (model, "/", {"message": "translate sentences", "content": "あ。"}),
        ]
    for model, path, body in requests:
        yield {"body": body, "path": path, "model": model, "authorization": "Bearer key"}
    for path in ["/", "/metrics", "/health", "/v1/models", "/v1/models/a", "/languages"]:
        yield {"path": path, "method": "GET", "model": "marian", "authorization": "Bearer key"}
        yield {"wire": f"GET {path}?a=%41 HTTP/1.1\r\nHost: [::1]:80\r\nOrigin: http://localhost\r\n\r\n" * 2}
    form = "q=Hi+%C3%A9&source=en&target=de&api_key=key"
    parts = '--b\r\nContent-Disposition: form-data; name="q"\r\n\r\nHi\r\n--b--\r\n'
    for kind, body in [("application/x-www-form-urlencoded", form), ("multipart/form-data; boundary=b", parts)]:
        head = f"POST /translate HTTP/1.1\r\nAuthorization: Bearer key\r\nContent-Type: {kind}\r\n"
        yield {"wire": f"{head}Content-Length: {len(body)}\r\n\r\n{body}", "model": "marian"}
        yield {
            "wire": f"{head}Transfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n",
            "model": "marian",
        }
    yield {"form": form, "path": "/translate", "model": "marian"}
    yield {"multipart": parts, "content-type": "a; boundary=b", "path": "/translate", "model": "modernbert"}
    yield {"wire": "OPTIONS / HTTP/1.1\r\nOrigin: http://localhost\r\nAccess-Control-Request-Headers: a\r\n\r\n"}


def document_seeds():
    for path in sorted((DATA / "documents").iterdir()):
        yield {"format": path.suffix[1:], "answer": "1. *a* <b>", "source": path.read_bytes()}


def recorded_seeds(target):
    for path in sorted((DATA / "fuzz" / target).iterdir()):
        parts = re.split(rb"^=== (.*)\n", path.read_bytes(), flags=re.MULTILINE)[1:]
        yield {
            name.decode(): content.removesuffix(b"\n") for name, content in zip(parts[::2], parts[1::2], strict=True)
        }


# Each target's seeds, and the sources whose strings are its words.
TARGETS = {
    "safetensors": (safetensors_seeds, ["formats/*.cpp"]),
    "gguf": (gguf_seeds, ["formats/gguf_*.cpp", "tokenizer/gguf_tokenizer.cpp"]),
    "config": (config_seeds, ["models/*.cpp", "formats/checkpoint.cpp"]),
    "quantized": (quantized_seeds, ["models/*.cpp", "formats/*.cpp", "weights/format.cpp", "weights/kv_policy.cpp"]),
    "tokenizer": (tokenizer_seeds, ["text/*.cpp"]),
    "template": (template_seeds, ["chat/*.cpp"]),
    "policy": (policy_seeds, ["weights/*.cpp"]),
    "tuning": (tuning_seeds, ["cpu/tuning.cpp", "tune/tune_log.cpp", "weights/format.cpp"]),
    "store": (store_seeds, ["store/*.cpp"]),
    "request": (request_seeds, ["serve/*.cpp", "serve/http/*.cpp"]),
    "document": (document_seeds, ["translate/subtitles.cpp", "translate/html.cpp"]),
    "grammar": (lambda: recorded_seeds("grammar"), ["grammar/*.cpp"]),
    "reply": (lambda: recorded_seeds("reply"), ["chat/reply_formats.cpp", "chat/argument_*", "grammar/s*.cpp"]),
}


def bundle(sections):
    def encode(content):
        if isinstance(content, dict | list):
            content = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        return content.encode() if isinstance(content, str) else content

    return b"".join(b"=== %b\n%b\n" % (name.encode(), encode(content)) for name, content in sections.items())


def words_in(patterns):
    words = set()
    for path in (path for pattern in patterns for path in (ROOT / "src").glob(pattern)):
        code = re.sub(r"^\s*(#|//).*", "", path.read_text(), flags=re.MULTILINE)
        for literal in re.findall(r'"((?:[^"\\\n]|\\.)*)"', code):
            # A list of keys is one string with a space at its start. Any other string with spaces is a message.
            words.update(literal.split() if literal.startswith(" ") else [literal])
    return sorted(word for word in words if re.fullmatch(r"[!#-\[\]-~]{1,40}", word))


def main(target, folder):
    seeds, sources = TARGETS[target]
    shutil.rmtree(folder / "seeds", ignore_errors=True)
    (folder / "seeds").mkdir()
    for index, sections in enumerate(seeds()):
        (folder / "seeds" / f"{index:03}").write_bytes(bundle(sections))
    words = words_in(sources)
    (folder / "words.json").write_text(json.dumps(words))
    (folder / "words.dict").write_text("".join(f'"{word}"\n' for word in words))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
