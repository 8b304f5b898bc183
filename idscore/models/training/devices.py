"""Selects the torch device for training."""

import torch


def select_device() -> str:
    """Return "cuda" if a CUDA device is available, otherwise "cpu"."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def get_device_name(device: str) -> str:
    """Return the GPU's model name for "cuda", otherwise `device`."""
    return torch.cuda.get_device_name() if device == "cuda" else device
