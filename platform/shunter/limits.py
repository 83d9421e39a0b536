"""Sizes past which Shunter refuses or cuts. The manual lists them."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

ARGUMENTS_BYTES = 1 * MIB
RESULT_BYTES = 1 * MIB
NESTING_DEPTH = 64
NAME_LENGTH = 200  # of a type, group, worker or key
BATCH_JOBS = 1_000_000
CHILDREN_BYTES = 32 * MIB  # all that one attempt submits
CHILDREN = 100_000  # the jobs in that
CHILD_BATCHES = 1_000
CHILD_DEPENDENCIES = 200_000
PARENT_RESULTS_BYTES = 64 * MIB  # all that one job reads of those it waited for
DEPENDENCIES = 2_000_000  # jobs times what each waits for, in one submission
STEPS = 100_000  # of one durable job, with its submissions and waits
STEPS_BYTES = 64 * MIB  # all their results
EVENTS = 10_000  # that a job has been sent, and has not taken
RETRIES_ASKED = 25  # by raising `Retry`
ERROR_LENGTH = 2_000
TRACEBACK_LENGTH = 20_000
LOG_BYTES = 1 * MIB  # of one attempt
UPLOAD_BYTES = 100 * MIB  # a file of jobs
DOCUMENTS = 50_000  # the files of one upload or ZIP
DOCUMENTS_BYTES = 10 * GIB  # all of those, unpacked
FILE_BYTES = 10 * GIB  # one `File`
UNUSED_FILE_BYTES = 50 * GIB  # all that one user has stored, and no job names yet

ATTEMPTS_LISTED = 100  # the last ones, as a durable job has one for each wait
IDS_AT_ONCE = 10_000  # in one question about jobs
OUTAGE_SECONDS = 300  # that a wait sits out
