"""RNAkinet's network: five convolution blocks, a bidirectional GRU, pooling and two dense layers."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

SKIPPED_SAMPLES = 5_000  # the adapter, roughly
MIN_SAMPLES = 5_000
MAX_SAMPLES = 400_000

_CHANNELS = (1, 8, 16, 32, 64, 128)
_STATE_SIZE = 32
_MAD_TO_SD = 1.4826
# A frame is one step of the GRU. Each block's convolution takes two values and its pooling thirds the rest.
_FRAME_STRIDE = 3**5
_FRAME_OVERLAP = _FRAME_STRIDE - 1
# Pieces of one length stay in the processor's cache, and its convolutions are planned only once.
_FRAMES_PER_PIECE = {"cpu": 128, "cuda": 16_384}


def _frame_count(samples: int) -> int:
    return (samples - _FRAME_OVERLAP) // _FRAME_STRIDE


def _median(values: np.ndarray) -> np.float32:
    """Sorting is vectorised, and four times as fast as numpy's median."""
    return np.sort(values)[(len(values) - 1) // 2 : len(values) // 2 + 1].mean()


def normalise(samples: np.ndarray) -> np.ndarray:
    """The network's input. Empty for a flat read, which has no scale."""
    centred = samples.astype(np.float32)
    centred -= _median(centred)
    spread = _MAD_TO_SD * _median(np.abs(centred))
    return centred[SKIPPED_SAMPLES:] / spread if spread > 0 else centred[:0]


class RnakinetNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv1d(a, b, kernel_size=3) for a, b in pairwise(_CHANNELS))
        self.recurrent = nn.GRU(_CHANNELS[-1], _STATE_SIZE, bidirectional=True)
        self.hidden = nn.Linear(6 * _STATE_SIZE, 30)
        self.output = nn.Linear(30, 1)

    @torch.inference_mode()
    def log_odds(self, reads: Sequence[np.ndarray], padded: bool) -> np.ndarray:
        """Of normalised reads. With `padded`, each counts as followed by zeros up to `MAX_SAMPLES`."""
        longest = _frame_count(MAX_SAMPLES)
        # Past a read's end every frame is the same, so only the first such frame is computed.
        counts = [
            min(-(-len(read) // _FRAME_STRIDE) + 1, longest) if padded else _frame_count(len(read))
            for read in reads
        ]
        starts = np.cumsum([0, *counts]) + np.arange(len(reads) + 1)
        frames = self._frames(reads, starts)
        own = torch.tensor(counts, device=frames.device)
        lengths = torch.full_like(own, longest) if padded else own
        pooled = self._pool_states(frames, torch.from_numpy(starts[:-1]).to(frames.device), own, lengths)
        return self.output(self.hidden(pooled).relu())[:, 0].cpu().numpy()

    def _frames(self, reads: Sequence[np.ndarray], first_frames: np.ndarray) -> torch.Tensor:
        """All reads pass the convolutions as one signal, each starting on a frame's border."""
        device = self.output.weight.device
        piece = _FRAMES_PER_PIECE[device.type] * _FRAME_STRIDE
        joined = np.zeros(-(-first_frames[-1] * _FRAME_STRIDE // piece) * piece + _FRAME_OVERLAP, np.float32)
        for read, start in zip(reads, first_frames * _FRAME_STRIDE, strict=False):
            joined[start : start + len(read)] = read
        blocks = [
            (layer.weight[:, :, None].contiguous(memory_format=torch.channels_last), layer.bias)
            for layer in self.convolutions
            if isinstance(layer, nn.Conv1d)
        ]
        frames = []
        for signal in torch.from_numpy(joined).to(device).unfold(0, piece + _FRAME_OVERLAP, piece):
            values = signal[:, None]
            for weight, bias in blocks:
                values = functional.conv2d(values[None, None].permute(0, 3, 1, 2), weight, bias)[0, :, 0].T
                values = torch.maximum(torch.maximum(values[::3], values[1::3]), values[2::3]).relu_()
            frames.append(values)
        return torch.cat(frames)

    def _pool_states(
        self, frames: torch.Tensor, starts: torch.Tensor, own: torch.Tensor, lengths: torch.Tensor
    ) -> torch.Tensor:
        """The maximum, mean and last state of both directions. A padded read repeats its last frame."""
        gru = self.recurrent
        steps = torch.arange(int(lengths.max()), device=frames.device)[:, None]
        rows = starts + torch.minimum(steps, own - 1)
        packed = nn.utils.rnn.pack_padded_sequence(rows, lengths.cpu(), enforce_sorted=False)
        states, last = gru(packed._replace(data=frames[packed.data]))
        states = nn.utils.rnn.pad_packed_sequence(states)[0]
        highest = states.masked_fill((steps >= lengths)[:, :, None], -1).amax(0)
        return torch.cat([highest, states.sum(0) / lengths[:, None], last[0], last[1]], dim=1)
