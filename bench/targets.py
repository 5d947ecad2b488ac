"""What Quartet must reach, and how the runs are held against it."""

from dataclasses import dataclass
from operator import attrgetter

from floors import has_bf16, has_feature
from process import Result
from workloads import GENERATIONS


@dataclass(frozen=True)
class Target:
    row: str  # its name on the command line
    title: str
    ours: str  # runs are named WORKLOAD/CONTENDER, and those of one name are shared
    peer: str  # empty for none
    speed: float | None  # the least ratio of the peer's best time to ours
    memory: float | None = None  # the greatest ratio of our peak to the peer's
    time: str = "seconds"  # the field of Result that is compared
    floor: str | None = None
    share: float | None = None  # the least ratio of the floor to our time
    either: bool = False  # whether one of speed and share is enough
    leanest: bool = False  # memory is held against the peer's leanest setting, not its fastest


GENERATE, ATTEND, LAUNCH = "generate_seconds", "attention_seconds", "launch_seconds"
SHARE = 0.75 if has_feature("avx512f") else 0.85


def training(row: str, title: str, speed: float, memory: float) -> Target:
    ours, peer = f"{row}/Quartet in fp32", f"{row}/TRL in fp32"
    return Target(
        row, title, ours, peer, speed, memory, floor=row, share=SHARE, leanest=row == "ppo"
    )


def generating(name: str, dtype: str) -> Target:
    title, floor = f"{name.capitalize()} in {dtype}", f"{name} in {dtype}"
    ours, peer = f"{name}/Quartet in {dtype}", f"{name}/llama.cpp in {dtype}"
    return Target("llamacpp", title, ours, peer, 1.2, floor=floor, share=1 / 1.1, either=True)


SFT, PPO, LONG = (f"{workload}/Quartet in fp32" for workload in ("sft", "ppo", "long"))
TRL_PPO = "ppo/TRL in fp32"
TARGETS = [
    training("sft", "SFT", 1.8, 0.75),
    training("reward", "Reward model", 2.1, 0.8),
    training("ppo", "PPO step", 2.5, 0.75),
    Target("generation", "Generation", PPO, TRL_PPO, 4.5, None, GENERATE, "generation"),
    Target("long", "Long SFT", LONG, "long/TRL", 2, floor="long", share=0.75, either=True),
    Target("long", "Its attention", LONG, "", None, None, ATTEND, "attention", 0.6),
    *(generating(name, dtype) for dtype in ("fp32", "bf16") for name in GENERATIONS),
    Target("nvme", "PPO on NVMe", "ppo/NVMe", TRL_PPO, None, 0.15, floor="ppo", leanest=True),
    Target("launch", "Launch of SFT", SFT, "sft/TRL in fp32", 5, time=LAUNCH),
    Target("launch", "Launch of PPO", PPO, TRL_PPO, 5, time=LAUNCH),
]
if has_bf16():
    TARGETS += [
        Target("bf16", "SFT in bf16", "sft/Quartet in bf16", SFT, 1.5),
        Target("bf16", "SFT in bf16", "sft/Quartet in bf16", "sft/TRL", None),
        Target("bf16", "Long SFT in bf16", "long/Quartet in bf16", "long/TRL", None),
    ]


def runs_named(peer: str) -> list[str]:
    """TRL without a type is TRL in each that the processor has."""
    if not peer.endswith("/TRL"):
        return [peer] if peer else []
    return [f"{peer} in {dtype}" for dtype in ("fp32", "bf16")[: 1 + has_bf16()]]


@dataclass(frozen=True)
class Line:
    """A target, and what was measured."""

    target: Target
    peer: str
    seconds: float
    peer_seconds: float
    peak_gib: float
    peer_peak_gib: float
    floor_seconds: float | None

    @property
    def speed(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def memory(self) -> float:
        return self.peak_gib / self.peer_peak_gib

    @property
    def share(self) -> float:
        return (self.floor_seconds or 0) / self.seconds

    @property
    def misses(self) -> list[str]:
        """Written so that a ratio that is not a number misses."""
        slow = self.target.speed is not None and not self.speed >= self.target.speed
        large = self.target.memory is not None and not self.memory <= self.target.memory
        far = self.target.share is not None and not self.share >= self.target.share
        if self.target.either:
            slow = far = slow and far
        return ["speed"] * slow + ["floor"] * far + ["memory"] * large


def judge(target: Target, runs: dict[str, list[Result]], floors: dict[str, float]) -> Line:
    time = attrgetter(target.time)
    (ours,) = runs[target.ours]
    peers = [result for name in runs_named(target.peer) for result in runs[name]] or [ours]
    fastest, leanest = min(peers, key=time), min(peers, key=attrgetter("peak_gib"))
    return Line(
        target=target,
        peer=fastest.name.partition(",")[0] if target.peer else "",
        seconds=time(ours),
        peer_seconds=time(fastest),
        peak_gib=ours.peak_gib,
        peer_peak_gib=(leanest if target.leanest else fastest).peak_gib,
        floor_seconds=floors[target.floor] if target.floor else None,
    )
