"""stopwatch.py REPORT COMMAND...: runs the command, and writes its CPU time, wall time and peak memory.

Linux counts a parent's memory in its child's peak, so the parent is this minimal process.
"""

import os
import sys
import time

if __name__ == "__main__":
    report_path, *command = sys.argv[1:]
    start_time = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    with open(report_path, "w") as file:
        print(
            usage.ru_utime + usage.ru_stime,
            time.perf_counter() - start_time,
            usage.ru_maxrss * 1024,
            file=file,
        )
    sys.exit(bool(status))
