"""The coverage study is tested here too, and is not an installed package."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
