"""`./dev install-test` runs these tests, which need root and take too long for CI."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))  # For its made-up machines.
