"""What the supervisor tells the agent, and what the agent reports."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tui.inside.governor.claims import MOST_JOBS
from tui.inside.governor.curves import MOST_PARTS

Mode = Literal["run", "pause", "drain"]


class Controls(Struct, frozen=True, kw_only=True):
    """The whole wanted state, so that sending it twice is harmless."""

    mode: Mode = "run"
    # None follows the CPUs that the build may use.
    jobs: int | None = None
    memory_bytes: int | None = None
    governor: bool = True


class Job(Struct, frozen=True, kw_only=True):
    target: str
    held: bool = False
    memory_bytes: int = 0
    predicted_bytes: int = 0
    age_s: float = 0
    # The target that make runs it for, where `target` is only a command.
    goal: str = ""
    # Its age without the time that it was held.
    ran_s: float = 0
    # How many CPUs it has lately kept busy. None until it has been measured.
    cpus: float | None = None


class Activity(Struct, frozen=True, kw_only=True):
    """What the step's processes have lately been doing."""

    # The CPUs that they got, and those that they were ready to use. None in the first seconds.
    cpus: float | None = None
    wanted_cpus: float | None = None
    # How often they wait for a page from disk, and how much of them is in swap if that is often.
    major_faults_per_s: float = 0
    swapped_bytes: int = 0
    # For how long there has been no output, CPU use or I/O.
    quiet_s: float = 0
    # While it is quiet: which job waits for what, as a sentence without its full stop.
    waiting: str = ""


_Bytes = Annotated[int, Meta(ge=0, le=1 << 60)]
_Seconds = Annotated[float, Meta(ge=0, le=1e10)]
# A `Sample`'s profile, in hexadecimal.
Profile = Annotated[str, Meta(pattern=rf"\A(?:[0-9a-f]{{2}}){{1,{MOST_PARTS}}}\Z")]


class ClaimedJob(Struct, frozen=True, array_like=True):
    """A job's forecast, in the order that the agent's `claims.encode` gives it."""

    memory_bytes: _Bytes
    need_bytes: _Bytes
    near_need_bytes: _Bytes
    peak_bytes: Annotated[int, Meta(ge=1, le=1 << 60)]
    duration_s: Annotated[float, Meta(ge=0.001, le=1e10)]
    age_s: _Seconds
    rank: Annotated[float, Meta(ge=-1e20, le=1e20)]
    profile: Profile
    started: bool
    overdue: bool
    may_end: bool


class MemoryClaim(Struct, frozen=True, kw_only=True):
    """The agent's `claims.Claim`, with bounds, since it may come from another user."""

    limits: Annotated[tuple[int, ...], Meta(max_length=64)] = ()
    memory_bytes: _Bytes = 0
    wanted_bytes: _Bytes = 0
    waits: bool = False
    jobs: Annotated[tuple[ClaimedJob, ...], Meta(max_length=MOST_JOBS)] = ()
    last_start_s: _Seconds = 0


class GovernorStatus(Struct, frozen=True, kw_only=True):
    """The agent's view of the present step."""

    limit: int = 0
    # How many jobs the build tool was started with, where that is known.
    width: int | None = None
    running: int = 0
    held: int = 0
    finished: int = 0
    # Running jobs first, largest first; may be cut short.
    jobs: tuple[Job, ...] = ()
    # Why jobs are held, in a sentence.
    reason: str = ""
    # Why the agent paused the build by itself, such as a full disk.
    paused_for: str = ""
    memory_bytes: int = 0
    budget_bytes: int = 0
    # The tightest limit around the build, and how much of it is free.
    limit_bytes: int = 0
    available_bytes: int = 0
    # The share of the last build's work that is done, where there is history.
    work_done: float | None = None
    # Where the output of the present attempt starts, in bytes of this step's output.
    attempt_offset: int = 0
    # Whether Stoker has ended a job of this attempt, and means to run the step again.
    awaits_repeat: bool = False
    activity: Activity = Activity()


class Compile(Struct, frozen=True, array_like=True):
    target: str
    # The ending of its source's name.
    language: str
    # Its duration beside others of that language, going by its source's size.
    effort: Annotated[float, Meta(gt=0)]


class JobNews(Struct, frozen=True, kw_only=True):
    """What has become of the step's jobs since the last news."""

    # Each one's name, and how long it ran.
    finished: tuple[tuple[str, float], ...] = ()
    # A new list of the jobs that the step has yet to finish, and those to strike off the list.
    listed: tuple[str, ...] = ()
    struck: tuple[str, ...] = ()
    # More compiles that a build tool has a rule for, and whose objects are missing.
    planned: tuple[Compile, ...] = ()


class Target(Struct, frozen=True):
    name: str
    peak_bytes: int
    duration_s: float


class Notice(Struct, frozen=True):
    """Something that the governor did, or that needs a person."""

    text: str
    needs_person: bool = False


class StepResult(Struct, frozen=True, kw_only=True):
    exit_code: int
    # In the last attempt. None where the kernel's counter cannot be read.
    oom_kills: int | None = None
    # Set when the step failed for memory: says which job, and what it needed.
    memory_failure: str = ""
    # Set when the step went on after one of its processes was killed, so its results may be wrong.
    doubt: str = ""
    # Set when a hold or a pause may have caused the failure: says which, and for how long.
    harmful_hold: str = ""
    # Where the output of the last attempt starts, in bytes of this step's output.
    last_attempt_offset: int = 0
    peak_bytes: int = 0
    slowest: tuple[Target, ...] = ()
    largest: tuple[Target, ...] = ()
