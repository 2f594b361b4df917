"""From clips to a model's input: vocabularies, scalers, labels and batches."""
