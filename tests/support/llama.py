"""llama.cpp's server and Ollama with SmolLM2-135M: a real model behind servers that we did not write."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

from byref import ToolCall, ToolMessage

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# This model's own template has no tools. The server derives its parser and grammar from this one.
TEMPLATE = """
{%- if tools %}{{ '<|im_start|>system\\nYou can call these tools:\\n' }}
{%- for tool in tools %}{{ tool | tojson }}{{ '\\n' }}{% endfor %}{{ '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}
""".strip()
OLLAMA_TEMPLATE = """{{- if .Tools }}<|im_start|>system
You can call these tools:{{ range .Tools }} {{ .Function.Name }}{{ end }}<|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def example(city, code):
    """A model this small calls a tool only after it has seen how."""
    call = ToolCall(f"call_{code}", "door_code", f'{{"city": "{city}"}}')
    return [
        {"role": "user", "content": f"What is the door code in {city}?"},
        {"role": "assistant", "content": None, "tool_calls": [call.to_dict()]},
        ToolMessage(code, call.id),
        {"role": "assistant", "content": f"The door code in {city} is {code}."},
    ]


def _weights():
    data = np.memmap(hf_hub_download(MODEL, "model.safetensors"), mode="r")
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            bfloat16 = data[start + begin : start + end].view(np.uint16).reshape(entry["shape"])
            yield name, (bfloat16.astype(np.uint32) << 16).view(np.float32)


def write_gguf(path, context=None):
    config, tokenizer = (
        json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context or config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = (
        tokenizer["model"]["vocab"],
        {token["content"] for token in tokenizer["added_tokens"]},
    )
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(TEMPLATE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in _weights():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp pairs rotary dimensions in another order
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        kind = np.float16 if weight.ndim > 1 else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(program, folder):
    """Yields the base URL."""
    model, log = folder / "model.gguf", folder / "server.log"
    write_gguf(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --jinja --offline --ctx-size 2048 --parallel 1 --threads 1"
    with log.open("w") as output:
        process = subprocess.Popen(
            [program, "--model", model, *options.split()], stdout=output, stderr=output
        )
    try:
        while not _is_ready(port):
            assert process.poll() is None, log.read_text()[-2000:]
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
        model.unlink()


@contextmanager
def ollama_server(program, folder):
    """Yields the base URL. The model "small" takes 1,024 tokens, and gets 256 by default."""
    write_gguf(folder / "model.gguf", context=1024)
    (folder / "Modelfile").write_text(f'FROM ./model.gguf\nTEMPLATE """{OLLAMA_TEMPLATE}"""\n')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "256"}
    options = {"env": {"PATH": os.environ["PATH"], "HOME": str(folder), **settings}, "cwd": folder}
    with (folder / "server.log").open("w") as output:
        process = subprocess.Popen([program, "serve"], stdout=output, stderr=output, **options)
    try:
        while not _is_ready(port, "api/version"):
            assert process.poll() is None, (folder / "server.log").read_text()[-2000:]
            time.sleep(0.1)
        subprocess.run([program, "create", "small"], check=True, capture_output=True, **options)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()  # which lets it stop the process that holds the model
        process.wait()
        (folder / "model.gguf").unlink()
        shutil.rmtree(folder / ".ollama")


def _is_ready(port, path="health"):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://127.0.0.1:{port}/{path}", timeout=5).close()
    except OSError:
        return False
    return True
