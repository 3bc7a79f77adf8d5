"""Channels' health as Prometheus metrics."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from prometheus_client import Metric

from turnlog.features.channels.schemas import ChannelHealth
from turnlog.util.timestamps import parse_rfc3339

if TYPE_CHECKING:
    from turnlog.features.channels.service import ChannelService

GAUGES: dict[str, tuple[str, Callable[[ChannelHealth], float]]] = {
    "backlog": ("Deliveries that wait or are in progress.", lambda one: one.backlog),
    "backlog_failing": ("1 if a delivery has failed and waits for a retry.", lambda one: bool(one.backlog_problem)),
    "listener_failing": ("1 if the listener fails on any server.", lambda one: bool(one.listener_problem)),
    "set_aside": ("Messages and posts that were set aside in the last 7 days.", lambda one: one.set_aside_count),
    "last_received_timestamp_seconds": (
        "When the last message arrived, or 0.",
        lambda one: parse_rfc3339(one.last_received_at) / 1000 if one.last_received_at else 0,
    ),
}


async def collect(services: Iterable["ChannelService"]) -> list[Metric]:
    channels, metrics = [await service.health() for service in services], []
    for name, (description, value_of) in GAUGES.items() if channels else ():
        metrics.append(metric := Metric(f"turnlog_channel_{name}", description, "gauge"))
        for channel in channels:
            metric.add_sample(metric.name, {"channel": channel.name}, value_of(channel))
    return metrics
