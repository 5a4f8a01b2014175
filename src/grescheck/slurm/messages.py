"""Sorts launchers' messages and pending reasons by what they say about the request."""

from __future__ import annotations

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# The controller or munge was not there. This says nothing about the request.
OUTAGE = _any_of(
    "Unable to contact slurm controller",
    "Socket timed out",
    "Zero Bytes were transmitted",
    "Connection (refused|reset|timed out)",
    "Communication connection failure",
    "Transport endpoint",
    "Resource temporarily unavailable",
    "Controller is in standby",
    "Unexpected missing socket",
    "Header lengths are longer",
    "rate limit exceeded",
    "backup controller in standby mode",
    "Unexpected message received",
    "Message (send|receive) failure",
    "Insane message length",
    "I/O error writing script",
    "error: .*(munge|credential|authentication)",
)
# Nothing listens on the controller's port. One that is merely slow times out instead.
NO_CONTROLLER = _any_of("connect failure")
PERMISSION_DENIED = _any_of("Access/permission denied")
ERROR = re.compile("error|fatal")
SUBMIT_LIMIT = _any_of(r"(Max|Grp)SubmitJob")
# Older controllers answer only "try again", which each launcher words in its own way. Look for this before OUTAGE.
JOB_TABLE_FULL = _any_of(
    "MaxJobCount limit reached",
    "Slurm job queue full",
    "Slurm temporarily unable to accept job",
    "Slurm controller not responding, sleeping and retrying",
    "(submission failed|allocate resources|allocate failed|allocation failure): Resource temporarily unavailable",
    "Unable to create job record, try again",
)
WAS_ALLOCATED = _any_of("Unable to create step for job", "Granted job allocation")
# The site turned the user away, whatever the arithmetic.
POLICY = _any_of(
    "violates accounting/QOS policy",
    "Invalid (account|qos|wckey|partition name)",
    PERMISSION_DENIED.pattern,
    "not permitted to use this partition",
    "time limit is invalid",
    "Required partition not available",
    "reservation is invalid|Access denied to requested reservation|Requested reservation",
    "System submissions disabled",
)
# Somebody or something else ended the job, or kept its tasks from starting.
DISTURBANCE = _any_of(
    OUTAGE.pattern,
    r"CANCELLED AT",
    # srun and salloc also print these two after a refusal, so they count only where there was none.
    r"\A(?![\s\S]*(allocate failed|Unable to (allocate|create step)))[\s\S]*(has been revoked|Force Terminated)",
    "Job step aborted",
    "Job/step already completing",
    "has expired|Invalid job id",
    "error: .*Node failure",
    "error: Nodes .* are still not ready",
    "DUE TO PREEMPTION|has been preempted",
    r"error: .*(?<!Task)prolog",
    "Task launch for .* failed",
    r"task [\d,-]+: (Killed|Terminated)",
    "No space left on device",
)
STEP_WOULD_WAIT = _any_of("Requested (nodes|ports) are busy", "temporarily disabled")
STEP_IS_REFUSED = _any_of("Unable to create step")  # by the controller, and not by srun itself
FROM_THE_CONTROLLER = _any_of("submission failed|Unable to allocate resources|allocate failed")
FOR_ITS_SIZE = _any_of("configuration is not available|count specification|can ?not be satisfied|More processors")
OVER_MAX_TIME = _any_of("^PartitionTimeLimit", "time limit is invalid")
OUT_OF_MEMORY = _any_of("oom.kill", "Out Of Memory", "OUT_OF_MEMORY")

# Pending reasons that waiting does not cure: because of the request's size, or the site's policy.
NEVER_FITS = _any_of("^(BadConstraints|PartitionConfig|PartitionNodeLimit|MaxMemPerLimit)")
HELD_BY_POLICY = _any_of(
    "^Partition(TimeLimit|Down|Inactive)",
    "^Invalid(Account|QOS)",
    "NotAllowed|not.permitted",
    "^JobHeld",
    "requeued.(in.)?held",
    "^ReservationDeleted",
    r"^(QOS|Assoc)\w*(Max\w*Per(Job|Node)|Min(CPU|GRES|Mem|Node|Billing))",
)
# Limits of a QOS or an association. At submission, Slurm may not say which one a job is over.
USER_LIMIT = _any_of("^(QOS|Assoc|Max)")
GPU_LIMIT = _any_of(r"(Max|Grp)GRES(?!Run|Min)")
OVER_A_LIMIT = _any_of("violates accounting/QOS policy", r"Max\w+Per(Job|Node)")
NODES_MISSING = _any_of("^ReqNodeNotAvail", "^Nodes.required", "^NodeDown")
NO_RESOURCES = _any_of("^Resources", "^Priority", NODES_MISSING.pattern)
