"""`from asyncdata.torch import DataLoader`, in place of torch's. Only this module imports torch."""

from asyncdata._torch.loader import DataLoader

__all__ = ["DataLoader"]
