"""The largest plans and settings that are accepted."""

from typing import Final

DEPTH: Final = 150  # Of stages. Each is a few Python frames deep, of 1,000.
NESTING: Final = 32  # Of inner datasets, which cost more frames each.
STAGES: Final = 100_000  # A plan that is joined to itself doubles each time.
CYCLE_LENGTH: Final = 100_000
CONCURRENCY: Final = 1_000_000
THREADS: Final = 4096  # For one stage. Only a call tells whether a function needs any.
PROCESSES: Final = 1024
COUNT: Final = 2**63 - 1
AXIS: Final = 2**31 - 1  # Of an array that the library allocates.
PERMUTED: Final = 2**62
LISTED: Final = 10**9  # The length of a `split` that has to list its members.
