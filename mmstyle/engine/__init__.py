"""Epochs, evaluation, checkpoints, devices and ranks, and the run folder. All private."""
