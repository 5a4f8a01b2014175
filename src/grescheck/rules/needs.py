"""The evidence that a rule may need, and that the record of somebody else's job may lack."""

from grescheck.model.states import TextEnum


class Need(TextEnum):
    """Each value says why a rule is not judged without it."""

    OUR_JOB = "it needs the options as they were typed, or what the tasks saw"
    SETTINGS_THEN = "the settings may have changed since the job started"
    FIRST_SIZE = "the job was resized"
    GPUS_BY_NODE = "the record of an ended job does not show each node's GPUs"
    NO_OVERCOMMIT = "the job seems to have --overcommit, which the record does not show"
    CPU_OPTIONS = "the job may have CPUs by an option that we do not model or see, such as --mincpus or NumCPUs"
    CPUS_PER_GPU = "CPUsPerTask seems to replace the job's CpusPerTres, which the record still shows"
    MEMORY_PER_GPU = "another memory option seems to replace the job's MemPerTres, which the record still shows"
    ALL_GPUS_IN_TRES = "the job had GPUs with and without a type, and AllocTRES may then count only some"
    ALL_JOBS = "PrivateData may hide some of the node's jobs"
