"""Small language models, and their training."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn
from torch.utils.data import DataLoader

VOCABULARY = 256
TOKENS = 16
BATCH = 2


class Plain(nn.Module):  # type: ignore[misc]
    """It needs nothing but PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 32)
        layers = [nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True) for _ in range(2)]
        self.layers = nn.ModuleList(layers)
        self.head = nn.Linear(32, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> tuple[torch.Tensor]:
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        return (self.head(hidden),)  # at head


def named(name: str) -> nn.Module:
    """`plain`, `llama` with random weights, or the name of a model on Hugging Face."""
    torch.manual_seed(1)
    if name == "plain":
        return Plain()
    import transformers

    if name != "llama":
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)
    return transformers.LlamaForCausalLM(config)


def batches(count: int, workers: int = 0) -> Iterator[torch.Tensor]:
    texts = torch.randint(VOCABULARY, (count * BATCH, TOKENS))
    context = "fork" if workers else None
    loader: Iterable[torch.Tensor]
    loader = DataLoader(texts, BATCH, num_workers=workers, multiprocessing_context=context)
    return iter(loader)


def loss_of(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(tokens)[0].flatten(0, 1), tokens.flatten())


def step(model: nn.Module, optimizer: torch.optim.Optimizer, tokens: torch.Tensor) -> float:
    optimizer.zero_grad()
    loss = loss_of(model, tokens)
    loss.backward()
    optimizer.step()
    return float(loss.item())
