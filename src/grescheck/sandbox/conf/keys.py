"""Every key of Slurm's files, and what a twin does with it. Only a key that is listed as kept reaches a daemon."""

from __future__ import annotations

from dataclasses import dataclass

from grescheck.model.release import Release

OLDEST, NEWEST = Release(20, 11), Release(26, 5)

KEPT = ""
READ = "read"  # by us, who write what it comes to
PROGRAMS = "a twin runs none of the site's programs"
DAEMONS = "a twin has its own hosts, ports, paths, users and authentication"
RECORDS = "a twin keeps its own logs and records"
TIMINGS = "a twin has its own timings and table sizes"
PROCESSES = "a twin does not bind, confine, tune or measure processes"
POWER = "a twin's nodes are always on"
ACCOUNTS = "accounts, QOS and their limits are in the site's database, so a twin lets any job in"
USERS = "a twin has one user, who may use everything"
OUTSIDE = "a twin has none of the site's network, storage or containers"
OBSOLETE = "current releases have no use for them"


@dataclass(frozen=True)
class Key:
    name: str
    fate: str  # KEPT, READ, or why it is dropped
    since: Release = OLDEST
    gone: Release | None = None  # the first release that does not start with it

    def is_in(self, release: Release) -> bool:
        return self.since <= max(release, OLDEST) and not (self.gone and release >= self.gone)


def _table(by_fate: dict[str, str]) -> dict[str, Key]:
    """By the name in lower case. `Name>21.08` came with that release, and `Name<21.08` went with it."""
    keys = {}
    for fate, words in by_fate.items():
        for word in words.split():
            rest, _, gone = word.partition("<")
            name, _, since = rest.partition(">")
            keys[name.lower()] = Key(name, fate, Release.parse(since or "20.11"), Release.parse(gone) if gone else None)
    return keys


_DEFAULTS = "DefCpuPerGPU DefMemPerCPU DefMemPerGPU DefMemPerNode MaxMemPerCPU MaxMemPerNode"

GENERAL = _table(
    {
        KEPT: f"""{_DEFAULTS} AccountingStorageTRES AllowSpecResourcesUsage DependencyParameters EnforcePartLimits
            GresTypes JobRequeue JobSubmitPlugins KillOnBadExit LaunchParameters Licenses MaxArraySize MaxStepCount
            MaxTasksPerNode OverTimeLimit PreemptExemptTime PreemptMode PreemptParameters>23.02 PreemptType
            PriorityCalcPeriod PriorityDecayHalfLife PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityType
            PriorityUsageResetPeriod PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare
            PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS PriorityWeightTRES FairShareDampeningFactor
            PrologFlags SchedulerParameters SchedulerTimeSlice SchedulerType SelectType SelectTypeParameters
            TopologyParam TopologyPlugin""",
        READ: "AccountingStorageType ClusterName",
        PROGRAMS: """CliFilterParameters>25.11 CliFilterPlugins Epilog EpilogSlurmctld HealthCheckInterval
            HealthCheckNodeState HealthCheckProgram HealthCheckTimeout>26.05 InteractiveStepOptions MailDomain MailProg
            NodeFeaturesPlugins PlugStackConfig PrEpParameters PrEpPlugins PriorityParameters
            PrioritySiteFactorParameters PrioritySiteFactorPlugin Prolog PrologSlurmctld RebootProgram ResvEpilog
            ResvProlog ScronParameters SlurmctldPlugstack<23.02 SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg
            SrunEpilog SrunProlog TaskEpilog TaskProlog UnkillableStepProgram""",
        DAEMONS: """AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost
            AccountingStorageParameters AccountingStoragePass AccountingStoragePort AccountingStorageUser
            AuthAltParameters AuthAltTypes AuthInfo AuthType BackupAddr BackupController CertgenParameters>25.05
            CertgenType>25.05 CertmgrParameters>24.11 CertmgrType>24.11 CommunicationParameters ControlAddr
            ControlMachine CredType CryptoType DataParserParameters>24.11 FederationParameters HashPlugin>24.05
            HttpParserType>25.11 LaunchType MetricsAuthUsers>26.05 MetricsParameters>26.05 MetricsType>25.11 PluginDir
            ReconfigFlags ReturnToService RoutePlugin SlurmctldAddr SlurmctldHost SlurmctldHttpAuthParameters>26.05
            SlurmctldParameters SlurmctldPidFile SlurmctldPort SlurmdHttpAuthParameters>26.05 SlurmdParameters
            SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdUser SlurmUser SrunPortRange StateSaveLocation
            TLSParameters>24.05 TLSType>24.05 TmpFS TreeWidth UrlParserType>25.11""",
        RECORDS: """AccountingStoreFlags>21.08 DebugFlags JobCompHost JobCompLoc JobCompParams JobCompPass
            JobCompPassScript>25.11 JobCompPort JobCompType JobCompUser JobFileAppend LogTimeFormat SlurmctldDebug
            SlurmctldLogFile SlurmctldSyslogDebug SlurmdDebug SlurmdLogFile SlurmdSyslogDebug SlurmSchedLogFile
            SlurmSchedLogLevel""",
        TIMINGS: """BatchStartTimeout CompleteWait EioTimeout EpilogMsgTime EpilogTimeout>25.05 FirstJobId
            GetEnvTimeout GroupUpdateForce GroupUpdateTime InactiveLimit KeepAliveTime KillWait MaxBatchRequeue>23.02
            MaxDBDMsgs MaxJobCount MaxJobId MaxNodeCount>22.05 MessageTimeout MinJobAge PrologEpilogTimeout
            PrologTimeout>25.05 RequeueExit RequeueExitHold ResvOverRun SlurmctldTimeout SlurmdTimeout TCPTimeout
            UnkillableStepTimeout WaitTime""",
        PROCESSES: """AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInfinibandType AcctGatherInterconnectType
            AcctGatherNodeFreq AcctGatherProfileType CpuFreqDef CpuFreqGovernors GpuFreqDef JobAcctGatherFrequency
            JobAcctGatherParams JobAcctGatherType ProctrackType PropagatePrioProcess PropagateResourceLimits
            PropagateResourceLimitsExcept TaskPlugin TaskPluginParam UsePAM VSizeFactor""",
        POWER: """PowerAction>26.05 ResumeFailProgram ResumeProgram ResumeRate ResumeTimeout SuspendExcNodes
            SuspendExcParts SuspendExcStates>23.02 SuspendProgram SuspendRate SuspendTime SuspendTimeout""",
        ACCOUNTS: "AccountingStorageEnforce LicenseParameters>26.05 TrackWCKey",
        USERS: "DisableRootJobs MCSParameters MCSPlugin PrivateData",
        OUTSIDE: """BcastExclude>21.08 BcastParameters>21.08 BurstBufferParameters BurstBufferType JobContainerType
            MpiDefault MpiParams NamespaceType>25.11 SbcastParameters SwitchParameters>21.08 SwitchType
            X11Parameters""",
        OBSOLETE: """AccountingStorageLoc<20.11 AccountingStoreJobComment<21.08 CacheGroups<21.08 CheckpointType<21.08
            CoreSpecPlugin DefaultStorageHost<21.08 DefaultStorageLoc<21.08 DefaultStoragePass<21.08
            DefaultStoragePort<21.08 DefaultStorageType<21.08 DefaultStorageUser<21.08 ExtSensorsFreq ExtSensorsType
            FastSchedule FrontendName<25.05 JobCheckpointDir<21.08 JobCredentialPrivateKey
            JobCredentialPublicCertificate MemLimitEnforce<21.08 PowerParameters PowerPlugin
            SallocDefaultCommand<20.11 SchedulerAuth<24.05 SchedulerPort<21.08 SchedulerRootFilter<21.08""",
    }
)
NODE = _table(
    {
        KEPT: """Boards CoresPerSocket CoreSpecCount CpuBind CPUs CpuSpecList Features Gres MemSpecLimit Procs
            RealMemory RestrictedCoresPerGPU>24.05 Sockets SocketsPerBoard ThreadsPerCore TmpDisk Topology>25.05
            TRESWeights Weight""",
        READ: "NodeName Reason State",
        DAEMONS: "BcastAddr GresConf>25.11 NodeAddr NodeHostname Parameters>25.11 Port",
        POWER: "SuspendTime>26.05",
    }
)
NODE.update(feature=NODE["features"])
PARTITION = _table(
    {
        KEPT: f"""{_DEFAULTS} Alternate CpuBind Default DefaultTime Exclusive>26.05 ExclusiveTopo>24.05 ExclusiveUser
            GraceTime LLN MaxCPUsPerNode MaxCPUsPerSocket>23.02 MaxNodes MaxTime MinNodes OverSubscribe OverTimeLimit
            PartitionName PreemptMode Priority PriorityJobFactor PriorityTier ReqResv SelectTypeParameters Shared
            State Topology>25.05 TRESBillingWeights""",
        READ: "Nodes",
        ACCOUNTS: "AllowAccounts AllowQos DenyAccounts DenyQos QOS",
        USERS: "AllocNodes AllowGroups DisableRootJobs Hidden RootOnly",
        POWER: "PowerDownOnIdle>23.02 ResumeTimeout>21.08 SuspendTime>21.08 SuspendTimeout>21.08",
    }
)
NODE_SET = _table({READ: "NodeSet Feature Nodes"})
DOWN_NODES = _table({READ: "DownNodes Reason State"})
GRES = _table({KEPT: "Cores Count CPUs File Flags Links MultipleFiles Name Type", READ: "AutoDetect NodeName"})
GRES.update(files=GRES["file"], link=GRES["links"])
CGROUP = _table(
    {
        READ: "AllowedRAMSpace ConstrainDevices ConstrainRAMSpace MaxRAMPercent MinRAMSpace",
        PROCESSES: """AllowedSwapSpace CgroupMountpoint CgroupPlugin>21.08 CgroupSlice>25.11 ConstrainCores
            ConstrainSwapSpace EnableControllers>23.02 EnableExtraControllers>25.05 IgnoreSystemd>22.05
            IgnoreSystemdOnFailure>22.05 MaxSwapPercent MemoryLimitEnforcement MemoryLimitThreshold MemorySwappiness
            SignalChildrenProcesses>23.11 SystemdTimeout>24.05""",
        OBSOLETE: """AllowedDevicesFile AllowedKmemSpace<23.11 CgroupAutomount CgroupReleaseAgentDir<22.05
            ConstrainKmemSpace<23.11 MaxKmemPercent<23.11 MinKmemSpace<23.11 RootOwnedCgroups>23.02<23.11
            TaskAffinity<22.05""",
    }
)
TOPOLOGY = _table({KEPT: "BlockName BlockSizes LinkSpeed Nodes RingName Switches SwitchName"})

# Plugins that many old files name: the release that removed each, and what a twin takes from then on.
REMOVED_PLUGINS = {
    "select/cons_res": (Release(23, 11), "select/cons_tres"),
    "accounting_storage/filetxt": (Release(20, 11), ""),
}

# The lines of slurm.conf that have several settings, by their first key.
RECORDS_OF_SLURM_CONF = {"nodename": NODE, "partitionname": PARTITION, "nodeset": NODE_SET, "downnodes": DOWN_NODES}

# Of these lists a twin keeps only some words. Each has the pattern of the others, and why they are dropped.
DROPPED_WORDS = {
    "SchedulerParameters": (
        "batch_sched_delay|bf_interval|bf_max_time|bf_yield_.*|build_queue_timeout|defer|defer_batch|delay_boot"
        "|max_rpc_cnt|max_sched_time|requeue_delay|sched_interval|sched_min_interval|step_retry_.*",
        TIMINGS,
    ),
    "JobSubmitPlugins": (
        "(?!(job_submit/)?(lua|all_partitions|defaults|partition|require_timelimit)$).*",
        "a twin runs no other job_submit plugin than lua, all_partitions, defaults, partition and require_timelimit",
    ),
    "LaunchParameters": ("(?!(srun_exclusive_allocation|test_exec|use_interactive_step)$).*", PROCESSES),
    "PrologFlags": ("contain|runinjob|x11", PROCESSES),
}

# Files that are never given to a daemon.
OTHER_FILES = {
    "acct_gather.conf": PROCESSES,
    "burst_buffer.conf": OUTSIDE,
    "burst_buffer.lua": OUTSIDE,
    "cli_filter.lua": PROGRAMS,
    "helpers.conf": PROGRAMS,
    "job_container.conf": OUTSIDE,
    "mpi.conf": OUTSIDE,
    "namespace.yaml": OUTSIDE,
    "oci.conf": OUTSIDE,
    "plugstack.conf": PROGRAMS,
    "resources.yaml": OUTSIDE,
}
DATABASE_FILE = "slurmdbd.conf"  # which is not even opened
