"""The plays as JSON Lines, with a row for each piece of a speech.

python shakespeare_to_jsonl.py PLAYS.txt OUT.jsonl

In PLAYS.txt, empty lines part the speeches, and each starts with a line such as `First Citizen:`.
"""

import json
import sys
import textwrap
from collections import Counter
from pathlib import Path

PIECE_CHARACTERS, FEWEST_PIECES = 160, 10

source, target = map(Path, sys.argv[1:])
speeches = [speech.strip().partition(":\n")[::2] for speech in source.read_text().split("\n\n")]
rows = [(speaker, piece) for speaker, text in speeches for piece in textwrap.wrap(text, PIECE_CHARACTERS)]
pieces = Counter(speaker for speaker, _ in rows)
lines = [json.dumps({"speaker": speaker, "text": text}) for speaker, text in rows if pieces[speaker] >= FEWEST_PIECES]
target.write_text("\n".join(lines) + "\n")
