"""Blocks shared by the components. All of them ignore padding."""

from mmstyle.nn.adapter import Adapter
from mmstyle.nn.dropout import Dropout
from mmstyle.nn.groups import grouped_parameters
from mmstyle.nn.linear_path import LinearPath, masked_moments
from mmstyle.nn.recurrent import Recurrent
from mmstyle.nn.sequences import join, last_step, masked_mean, to_words, without_context
from mmstyle.nn.styled import StyledBlocks
from mmstyle.nn.transformer import Attention, Encoder, Projection, attention_bias, feed_forward

__all__ = [
    "Adapter",
    "Attention",
    "Dropout",
    "Encoder",
    "LinearPath",
    "Projection",
    "Recurrent",
    "StyledBlocks",
    "attention_bias",
    "feed_forward",
    "grouped_parameters",
    "join",
    "last_step",
    "masked_mean",
    "masked_moments",
    "to_words",
    "without_context",
]
