"""A fake model hub on loopback, and a minimal checkpoint generated at test time."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import ml_dtypes
import numpy as np
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save

TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
THINKING_SWITCH = "{{ 'plain' if enable_thinking is defined and not enable_thinking else 'think' }}"


def build_tiny_checkpoint(model_type="llama"):
    """Return the files of a SmolLM repository for a one-layer model that always generates "a"."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*special, *bytes_to_unicode().values(), "zz"]
    width = 64
    embedding = np.ones((len(tokens), width))
    embedding[tokens.index("a")] = 4
    tensors = {"model.embed_tokens.weight": embedding, "model.norm.weight": np.ones(width)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}.weight"] = np.ones(width)
    for name in [*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((width, width))
    documents = {
        "config.json": {
            "model_type": model_type,
            "vocab_size": len(tokens),
            "max_position_embeddings": 131_072,
            "hidden_size": width,
            "intermediate_size": width,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10_000,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        "tokenizer.json": {
            "model": {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": [["z", "z"]]},
            "added_tokens": [{"id": index, "content": token, "special": True} for index, token in enumerate(special)],
        },
        "tokenizer_config.json": {"chat_template": TEMPLATE},
    }
    weights = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in tensors.items()}
    files = {name: json.dumps(value).encode() for name, value in documents.items()}
    if model_type == "llama":
        return files | {"model.safetensors": save(weights)}
    second_shard = {"model.norm.weight": weights.pop("model.norm.weight")}
    return files | {
        "tokenizer_config.json": b"{}",
        "chat_template.jinja": (THINKING_SWITCH + TEMPLATE).encode(),
        "model-00001-of-00002.safetensors": save(weights),
        "model-00002-of-00002.safetensors": save(second_shard),
    }


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        """Maps a repository to its files by name, or to an HTTP error status."""
        self.requests = []
        """A (method, path, headers) tuple per request."""
        self.stall_after = None
        """The number of body bytes to send before waiting for `release`."""
        self.release = threading.Event()
        self.corrupts_downloads = False
        self.reported_size = None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers))
        owner, name, action, _, *file = self.path.partition("?")[0].removeprefix("/api/models")[1:].split("/")
        repo = hub.repos.get(f"{owner}/{name}", 404)
        if isinstance(repo, int):
            return self._send(repo, b"")
        if action == "tree":
            listing = [{"type": "file", "path": path, "size": len(data), "oid": "0"} for path, data in repo.items()]
            return self._send(200, json.dumps(listing).encode())
        if (data := repo.get("/".join(file))) is None:
            return self._send(404, b"")
        headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": "0" * 40}
        if hub.reported_size:
            headers["X-Linked-Size"] = hub.reported_size
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return self._send(206 if start else 200, data[::-1] if hub.corrupts_downloads else data[start:], headers)

    do_HEAD = do_GET

    def _send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        with suppress(ConnectionError):
            stall_offset = self.server.stall_after
            self.wfile.write(body[:stall_offset])
            if stall_offset is not None:
                self.server.release.wait()
                self.wfile.write(body[stall_offset:])

    def log_message(self, *arguments):
        pass
