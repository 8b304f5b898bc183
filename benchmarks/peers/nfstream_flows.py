"""nfstream_flows.py CAPTURE: counts NFStream's flows, with statistics on and dissection off."""

import sys

from nfstream import NFStreamer

if __name__ == "__main__":
    # Every meter reads the whole file, so a single one takes the least CPU time.
    flows = NFStreamer(source=sys.argv[1], statistical_analysis=True, n_dissections=0, n_meters=1)
    print(sum(1 for _ in flows))
