"""The trainable parameterization of EmbeddingNetwork.

A numeric feature has a piecewise linear encoding, one ramp per bin, so that adjacent bins share weights.
Every input is centred. `export` folds both transformations into the embedding tables.
"""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from idscore.features.encoder import EncodedRows, Encoder
from idscore.jit.cache import compile_kernel
from idscore.models.inference.embedding_network import HIDDEN_WIDTH, EmbeddingNetwork, add_ngram_embeddings

DROPOUT = 0.1
NGRAM_SCALE = 0.5
"""Slows the learning of n-gram embeddings: a row has hundreds of n-grams and only dozens of features."""


@compile_kernel(fastmath=True)
def _accumulate_ngram_gradients(
    table_gradient: np.ndarray, offsets: np.ndarray, ngram_ids: np.ndarray, output_gradient: np.ndarray
) -> None:
    for row in range(len(output_gradient)):
        for offset in range(offsets[row], offsets[row + 1]):
            ngram_id = np.uint64(ngram_ids[offset])
            for unit in range(output_gradient.shape[1]):
                table_gradient[ngram_id, unit] += output_gradient[row, unit]


class _CpuEmbeddingBag(torch.autograd.Function):
    """Replaces `embedding_bag(mode="sum")` on the CPU, where its backward pass is dominated by sorting."""

    @staticmethod
    def forward(
        ctx: Any, table: torch.Tensor, offsets: torch.Tensor, ngram_ids: torch.Tensor
    ) -> torch.Tensor:
        ctx.offsets, ctx.ngram_ids, ctx.shape = offsets.numpy(), ngram_ids.numpy(), table.shape
        sums = torch.zeros(len(offsets) - 1, table.shape[1])
        add_ngram_embeddings(sums.numpy(), ctx.offsets, ctx.ngram_ids, table.detach().numpy())
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        table_gradient, output_gradient = torch.zeros(ctx.shape), gradient.contiguous().numpy()
        _accumulate_ngram_gradients(table_gradient.numpy(), ctx.offsets, ctx.ngram_ids, output_gradient)
        return table_gradient, None, None


def _copy_to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


class TorchNetwork(nn.Module):
    """EmbeddingNetwork as a torch module."""

    input_features: torch.Tensor
    """The feature index of each input."""
    input_levels: torch.Tensor
    """The index of each input within its feature. Input k represents position k + 1."""
    input_mean: torch.Tensor
    ngram_mean: torch.Tensor

    def __init__(
        self,
        encoder: Encoder,
        class_count: int,
        rows: EncodedRows,
        rng: torch.Generator,
        dropout_rate: float = DROPOUT,
    ) -> None:
        """Initialize the weights from `rng`. Inputs are centred on their means over `rows`."""
        super().__init__()
        self.level_counts, self.is_category = encoder.level_counts, encoder.is_category
        self.dropout_rate = dropout_rate
        self.feature_order = np.argsort(self.is_category, kind="stable")  # Numeric features come first.
        self.ramp_count = int(self.level_counts[~self.is_category].sum())
        widths = self.level_counts[self.feature_order]
        input_levels = np.arange(widths.sum()) - np.repeat(widths.cumsum() - widths, widths)
        self.register_buffer("input_features", torch.tensor(np.repeat(self.feature_order, widths)))
        self.register_buffer("input_levels", torch.tensor(input_levels, dtype=torch.float32))
        ngram_counts = np.bincount(rows.bags.ngram_ids, minlength=len(encoder.vocabulary))
        self.register_buffer("ngram_mean", torch.tensor(ngram_counts / len(rows), dtype=torch.float32))
        self.register_buffer("input_mean", self._encode_inputs(torch.tensor(rows.positions[:4096])).mean(0))

        def create_weights(fan_in: int, fan_out: int, gain: float = 1.0) -> nn.Parameter:
            return nn.Parameter(torch.randn(fan_in, fan_out, generator=rng) * gain / max(fan_in, 1) ** 0.5)

        self.feature_weights = create_weights(len(input_levels), HIDDEN_WIDTH)
        self.ngram_weights = create_weights(len(ngram_counts), HIDDEN_WIDTH)
        self.second_weights = create_weights(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.head_weights = create_weights(HIDDEN_WIDTH, class_count, 0.5)
        self.first_bias = nn.Parameter(torch.zeros(HIDDEN_WIDTH))
        self.second_bias = nn.Parameter(torch.zeros(HIDDEN_WIDTH))
        self.head_bias = nn.Parameter(torch.zeros(class_count))

    def _encode_inputs(self, positions: torch.Tensor) -> torch.Tensor:
        """Return (rows, inputs): ramps for the numeric features, then one-hot categories."""
        # Gathering rows of the transpose is much faster than gathering columns.
        inputs = (
            positions.T.contiguous().index_select(0, self.input_features).sub_(self.input_levels[:, None])
        )
        inputs[: self.ramp_count].clamp_(0, 1)
        inputs[self.ramp_count :].eq_(1)
        return inputs.T

    def forward(
        self,
        positions: torch.Tensor,
        offsets: torch.Tensor,
        ngram_ids: torch.Tensor,
        dropout_rng: torch.Generator,
    ) -> torch.Tensor:
        bias = self.first_bias - self.input_mean @ self.feature_weights
        hidden = torch.addmm(bias, self._encode_inputs(positions), self.feature_weights)
        if len(self.ngram_weights):
            if hidden.is_cuda:
                sums = functional.embedding_bag(
                    ngram_ids, self.ngram_weights, offsets, mode="sum", include_last_offset=True
                )
            else:
                sums = _CpuEmbeddingBag.apply(self.ngram_weights, offsets, ngram_ids)
            hidden = hidden + NGRAM_SCALE * (sums - self.ngram_mean @ self.ngram_weights)
        mask = torch.rand(hidden.shape, generator=dropout_rng, device=hidden.device).ge_(self.dropout_rate)
        hidden = hidden.relu() * mask.div_(1 - self.dropout_rate)
        hidden = torch.addmm(self.second_bias, hidden, self.second_weights)
        return torch.addmm(self.head_bias, hidden.relu(), self.head_weights)

    def _compute_centring_offset(self) -> torch.Tensor:
        return self.input_mean @ self.feature_weights + NGRAM_SCALE * self.ngram_mean @ self.ngram_weights

    @torch.no_grad()
    def export(self) -> EmbeddingNetwork:
        """Return the equivalent EmbeddingNetwork."""
        table_rows = self.level_counts + 1
        feature_offsets = np.cumsum(table_rows) - table_rows
        # The extra last row is the upper interpolation point of the last feature.
        table = np.zeros((table_rows.sum() + 1, HIDDEN_WIDTH), np.float32)
        blocks = np.split(
            _copy_to_numpy(self.feature_weights), self.level_counts[self.feature_order].cumsum()
        )
        for feature, block in zip(self.feature_order, blocks, strict=False):
            start = feature_offsets[feature] + 1
            table[start : start + len(block)] = block if self.is_category[feature] else block.cumsum(0)
        return EmbeddingNetwork(
            feature_offsets,
            table,
            _copy_to_numpy(NGRAM_SCALE * self.ngram_weights),
            _copy_to_numpy(self.first_bias - self._compute_centring_offset()),
            *map(_copy_to_numpy, (self.second_weights, self.second_bias, self.head_weights, self.head_bias)),
        )

    @torch.no_grad()
    def load_weights(self, network: EmbeddingNetwork) -> None:
        """Set the weights from `network`. This is the inverse of `export`."""
        blocks = [np.zeros((0, HIDDEN_WIDTH), np.float32)]
        for feature in self.feature_order:
            rows = network.feature_table[network.feature_offsets[feature] :][: self.level_counts[feature] + 1]
            blocks.append(rows[1:] if self.is_category[feature] else np.diff(rows, axis=0))
        self.feature_weights.copy_(torch.tensor(np.concatenate(blocks)))
        self.ngram_weights.copy_(torch.tensor(network.ngram_table) / NGRAM_SCALE)
        self.first_bias.copy_(torch.tensor(network.first_bias) + self._compute_centring_offset())
        for name in ("second_weights", "second_bias", "head_weights", "head_bias"):
            getattr(self, name).copy_(torch.tensor(getattr(network, name)))
