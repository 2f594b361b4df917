"""Placing things in time: the frames that overlap each word, and the pauses at which long sound is cut."""

import numpy as np


def align(frames: np.ndarray, intervals: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Average the frames that overlap each word, as [W, D].

    Non-finite values are left out. A word with no finite frame gets NaN, which is counted and replaced later.

    Args:
        frames: [F, D] features.
        intervals: [F, 2]: each frame's start and end, in seconds.
        words: [W, 2]: each word's start and end.
    """
    if intervals.shape == words.shape and np.allclose(intervals, words, rtol=0, atol=1e-3):  # already a row a word
        return frames.astype(np.float32)
    order = np.lexsort((intervals[:, 1], intervals[:, 0]))
    frames, (starts, ends) = frames[order], intervals[order].T
    if np.any(np.diff(ends) < 0):
        raise ValueError("one frame's interval lies inside another's")
    # Sorted, the frames that overlap a word are one stretch: those that end after it starts and start before it ends.
    first = np.searchsorted(ends, words[:, 0], side="right")
    stop = np.searchsorted(starts, words[:, 1], side="left")
    finite = np.isfinite(frames)

    def sums(values: np.ndarray) -> np.ndarray:
        # Each stretch is summed alone: in a running sum, one huge frame would blur all the later ones.
        padded = np.concatenate([values, np.zeros((1, values.shape[1]))], dtype=np.float64)
        return np.add.reduceat(padded, np.stack([first, stop], axis=1).ravel())[::2] * (stop > first)[:, None]

    with np.errstate(invalid="ignore", over="ignore"):
        return (sums(np.where(finite, frames, 0)) / sums(finite)).astype(np.float32)


def cut_at_pauses(wave: np.ndarray, rate: int, seconds: float) -> list[tuple[float, np.ndarray]]:
    """Cut sound into pieces that a model can take whole, each at a quiet moment. Give each with its start time.

    Args:
        wave: mono samples.
        rate: samples a second.
        seconds: the longest piece. Only sound that is shorter gives a piece under a third of that.
    """
    longest, hop, pieces, start = int(seconds * rate), max(1, rate // 10), [], 0
    while len(wave) - start > longest:
        first, last = start + longest // 2, min(start + longest, len(wave) - longest // 3)
        count = (last - first) // hop
        energy = np.square(wave[first : first + count * hop]).reshape(count, hop).sum(1)
        stop = first + int(energy.argmin()) * hop + hop // 2 if count else first
        pieces.append((start / rate, wave[start:stop]))
        start = stop
    return [*pieces, (start / rate, wave[start:])]
