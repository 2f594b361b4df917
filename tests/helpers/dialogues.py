"""A synthetic corpus of dialogues."""

from pathlib import Path

HEADER = "Sr No.,Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\n"


def write_dialogues(folder, dialogues=12):
    """MELD's layout. The answer is always "fine", so only the turn before it tells its label."""
    Path(folder).mkdir()
    for name in ("train", "dev", "test"):
        rows = []
        for number in range(dialogues):
            word, label = [("good", "joy"), ("bad", "anger")][number % 2]
            rows += [f"fine,P{number},{label},{number},1", f"{word},Q{number},neutral,{number},0"]
        lines = (f"{place},{row}\n" for place, row in enumerate(rows, 1))
        Path(folder, f"{name}_sent_emo.csv").write_text(HEADER + "".join(lines))
    return Path(folder).resolve()
