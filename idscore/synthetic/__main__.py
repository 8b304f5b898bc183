"""The command `python -m idscore.synthetic`."""

import argparse

from idscore.synthetic.demo import write_demo

parser = argparse.ArgumentParser(
    prog="python -m idscore.synthetic", description="Write small labelled captures of synthetic traffic."
)
parser.add_argument("output_directory", help="receives train/<label>.pcap and live.pcap")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
write_demo(arguments.output_directory, arguments.seed)
