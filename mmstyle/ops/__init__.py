"""Fused operations."""

from mmstyle.ops.dispatch import sadlan

__all__ = ["sadlan"]
