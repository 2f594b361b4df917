"""The stored form of runs and studies."""
