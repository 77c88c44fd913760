"""Convert a SmolLM checkpoint to a GGUF file, with one tensor in memory at a time."""

import json
import math
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Registers bfloat16, the type of the weights, with numpy.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

_PRE_TOKENIZERS = {"llama": "smollm", "smollm3": "smaug-bpe"}
"""llama.cpp's name for the pre-tokenizer, by the checkpoint's `model_type`."""
_METADATA_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def select_checkpoint_files(names: Collection[str]) -> list[str]:
    """The files of a repository that `convert_checkpoint` reads."""
    weights = sorted(name for name in names if name.endswith(".safetensors") and "/" not in name)
    return [*(name for name in _METADATA_FILES if name in names), *weights]


def convert_checkpoint(source: Path, target: Path, quantization: str, on_progress: Callable[[float], None]) -> None:
    config, tokenizer, tokenizer_config = (json.loads((source / name).read_bytes()) for name in _METADATA_FILES[:3])
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    _write_architecture(writer, config)
    _write_tokenizer(writer, config, tokenizer)
    writer.add_chat_template(
        tokenizer_config.get("chat_template") or (source / "chat_template.jinja").read_text(encoding="utf-8")
    )

    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with ExitStack() as stack:
        shards = [stack.enter_context(safe_open(path, "numpy")) for path in sorted(source.glob("*.safetensors"))]
        shard_by_name = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118  Not a mapping.
        tensor_types = {}
        for name, shard in shard_by_name.items():
            shape = shard.get_slice(name).get_shape()
            tensor_types[name] = tensor_type = _select_tensor_type(name, shape, quantization)
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, tensor_type))
            gguf_name = str(gguf_names.get_name(name, try_suffixes=[".weight"]))
            writer.add_tensor_info(gguf_name, shape, np.dtype(np.float32), size, tensor_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for index, (name, tensor_type) in enumerate(tensor_types.items()):
            on_progress(index / len(tensor_types))
            tensor = shard_by_name[name].get_tensor(name).astype(np.float32)
            if name.endswith("q_proj.weight"):
                tensor = _interleave_rotary(tensor, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                tensor = _interleave_rotary(tensor, config["num_key_value_heads"])
            writer.write_tensor_data(gguf.quantize(tensor, tensor_type))
    writer.close()


def _select_tensor_type(name: str, shape: list[int], quantization: str) -> gguf.GGMLQuantizationType:
    if len(shape) == 1:
        return gguf.GGMLQuantizationType.F32
    # The embedding is also the output layer, where 4-bit quantization loses the most accuracy.
    return gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in name else quantization]


def _interleave_rotary(weight: NDArray[np.float32], head_count: int) -> NDArray[np.float32]:
    """The checkpoint pairs row i of a head with row i + half; llama.cpp pairs adjacent rows."""
    return weight.reshape(head_count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _write_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _write_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    added_tokens = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added_tokens}
    tokens = sorted(vocabulary, key=vocabulary.get)
    added_types = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added_tokens
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list(tokens)
    writer.add_token_types([added_types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
