"""Summarize one call's GPU activity, from torch's profiler, which sees every library."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

_SLOWEST_KERNEL_COUNT = 5


class Event(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int


def record_events(call: Callable[[], Any], rehearsal: bool) -> list[Event]:
    """Return the kernels and copies of `call`, or in a rehearsal torch's CPU operators."""
    from torch.profiler import DeviceType, ProfilerActivity, profile

    kind = "CPU" if rehearsal else "CUDA"
    with profile(activities=[getattr(ProfilerActivity, kind)]) as profiler:
        call()
    return [
        Event(event.name(), event.start_ns(), event.duration_ns())
        for event in profiler.profiler.kineto_results.events()
        if event.device_type() == getattr(DeviceType, kind)
    ]


def summarize_events(events: Iterable[Event], wall_seconds: float) -> dict[str, Any]:
    """`wall_seconds` is the time of the same call without the profiler, which slows the host."""
    busy_ns = end_ns = 0
    counts, durations = Counter[str](), Counter[str]()
    for name, start_ns, duration_ns in sorted(events, key=lambda event: event.start_ns):
        busy_ns += max(0, start_ns + duration_ns - max(start_ns, end_ns))
        end_ns = max(end_ns, start_ns + duration_ns)
        counts[name] += 1
        durations[name] += duration_ns
    return {
        "busy fraction": min(1.0, busy_ns / 1e9 / wall_seconds),
        "launches": sum(n for name, n in counts.items() if not name.startswith("Memcpy")),
        "host reads": sum(n for name, n in counts.items() if name.startswith("Memcpy DtoH")),
        "slowest kernels": [
            f"{name[:48]}: {duration_ns / 1e6:.3g} ms in {counts[name]}"
            for name, duration_ns in durations.most_common(_SLOWEST_KERNEL_COUNT)
        ],
    }
