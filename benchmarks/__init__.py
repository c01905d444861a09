"""Speed beside the peers, which `make bench` installs."""

import sys
from pathlib import Path

PEERS = Path(sys.prefix) / "peers"

# Last, so that the product's own libraries win over the peers' copies.
sys.path.append(str(PEERS / "libraries"))
