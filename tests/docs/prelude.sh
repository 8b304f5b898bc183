# Precedes a page's blocks, which then run as one script.
set -euo pipefail

# Stand-ins. test_blocks.py checks the targets and extras, and tests/test_install.py installs the package.
make() { :; }
pip() { :; }
tcpdump() { cat today.pcap; }

server=
stop() { if [ -n "$server" ]; then kill "$server"; wait "$server" || true; server=; fi; }
trap stop EXIT

# A service goes to the background once it is ready, and runs until the next one starts or the page ends.
idscore() {
  if [ "$1" != serve ]; then python -m idscore "$@"; return; fi
  stop
  python -m idscore "$@" --port "$PORT" &
  server=$!
  until curl --silent --fail --output /dev/null "http://127.0.0.1:$PORT/readyz"; do
    kill -0 "$server"
    sleep 0.2
  done
}
