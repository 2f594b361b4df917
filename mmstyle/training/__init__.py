"""Building a model and training it: updates, epochs, checkpoints and evaluation."""
