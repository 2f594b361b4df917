"""Long recordings: who spoke when, what they said, and a run's answer for each stretch of speech."""
