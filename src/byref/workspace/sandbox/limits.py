"""What one run of code may use."""

MAX_SECONDS = 5.0  # of running; waits for functions do not count
MAX_MEMORY_BYTES = 2_000_000_000
MAX_INPUT_BYTES = 100_000_000  # of all variables together, and of each function's result
MAX_RESULT_BYTES = 100_000_000  # of the result, and of the arguments of each function call
MAX_PRINTED_CHARACTERS = 10_000  # the rest is left out, and the code goes on
MAX_CODE_CHARACTERS = 100_000
MAX_CALLS = 1_000

MAX_PROCESSES = 8  # sandboxes that run at one time, in one program
