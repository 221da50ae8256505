"""random_llama.py FILE: writes a small Llama of random weights, whose tokens are single bytes."""

import sys

import gguf
import numpy

LAYERS = 8
WIDTH = 256
HEADS = 4
FEED_FORWARD = 512
SPECIAL_TOKENS = {
    b"<unk>": gguf.TokenType.UNKNOWN,
    b"<s>": gguf.TokenType.CONTROL,
    b"</s>": gguf.TokenType.CONTROL,
}


def add_tokenizer(writer: gguf.GGUFWriter) -> int:
    """Returns the number of tokens."""
    tokens = dict(SPECIAL_TOKENS)
    tokens.update({b"<0x%02X>" % byte: gguf.TokenType.BYTE for byte in range(256)})
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([0.0] * len(tokens))
    return len(tokens)


def add_weights(writer: gguf.GGUFWriter, tokens: int) -> None:
    norms = ["output_norm"]
    matrices = {"token_embd": (tokens, WIDTH), "output": (tokens, WIDTH)}
    for layer in range(LAYERS):
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        for name in ["attn_q", "attn_k", "attn_v", "attn_output"]:
            matrices[f"blk.{layer}.{name}"] = (WIDTH, WIDTH)
        matrices[f"blk.{layer}.ffn_gate"] = (FEED_FORWARD, WIDTH)
        matrices[f"blk.{layer}.ffn_up"] = (FEED_FORWARD, WIDTH)
        matrices[f"blk.{layer}.ffn_down"] = (WIDTH, FEED_FORWARD)
    random = numpy.random.default_rng(1)
    for name in norms:
        writer.add_tensor(f"{name}.weight", numpy.ones(WIDTH, numpy.float32))
    for name, shape in matrices.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(numpy.float16))


def main() -> None:
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_weights(writer, add_tokenizer(writer))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
