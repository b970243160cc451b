"""Plays traced steps on a described machine, from one event to the next.

Each thread is a generator of activities. One that reads memory goes as fast as its arithmetic, its core, its L3 domain
and its node allow, and threads share the last two fairly. Whatever bandwidth goes unused is blamed on what the threads
were doing then, in equal parts.

It leaves out interrupts, threads of unequal speed, misses of the TLB, and the sampling between two tokens.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rigtune.engine.machine.cores import grouped

_KEPT_BYTES = 2**20  # what a thread has read ahead is lost from the caches once it has read so much else
_IN_FLIGHT_BYTES = 2**14  # a thread that reads ahead must finish a full queue of loads before it can go on


class Loss(IntEnum):
    IMBALANCE = 0  # waiting for a thread that is still at work
    SERIAL = 1  # steps that every thread repeats
    BARRIERS = 2  # from the last thread's arrival until each has seen it
    WORK = 3  # arithmetic, the fetching of activations, and bytes that are read twice


class _Activity(NamedTuple):
    loss: Loss
    ns: float  # if memory were no limit
    bytes: float = 0


@dataclass
class Outcome:
    """For one token."""

    ns: float
    limit_ns: float  # for plain reads of its bytes by the same threads
    lost_ns: dict[str, np.ndarray]  # by a step's name, then by Loss

    @property
    def efficiency(self):
        return self.limit_ns / self.ns

    @property
    def losses(self):
        """Shares of the token's time, by Loss. With the efficiency they make 1."""
        shares = sum(self.lost_ns.values()) / self.ns
        shares[Loss.WORK] += 1 - self.efficiency - shares.sum()
        return shares


def fair_shares(demands, supply):
    """Each row shares the supply. Those that want less than an equal part get it all, and leave more for the rest."""
    ordered = np.sort(demands)
    left = supply - (ordered.cumsum(-1) - ordered)
    level = (left / np.arange(demands.shape[-1], 0, -1)).max(-1, keepdims=True)
    return np.minimum(demands, level)


class _Memory:
    def __init__(self, team, machine):
        ranks = range(len(team.threads))
        by_node = grouped(ranks, lambda rank: team.threads[rank].memory_node)
        by_l3 = grouped(ranks, lambda rank: (team.threads[rank].memory_node, team.threads[rank].l3))
        sockets = len(set(team.socket_of_node.values()))
        socket_gbps = machine.socket_gbps
        if team.interleaved and sockets > 1:
            socket_gbps = min(socket_gbps, machine.link_gbps * sockets / (sockets - 1))
        node_gbps = socket_gbps * sockets / len(team.socket_of_node)
        self._core_gbps = machine.core_gbps
        self._levels = [(_padded(by_l3), machine.l3_gbps), (_padded(by_node), node_gbps)]
        self.limit_gbps = self.rates(np.full(len(ranks), math.inf)).sum()

    def rates(self, demands):
        rates = np.append(np.minimum(demands, self._core_gbps), 0)
        for members, supply in self._levels:
            rates[members] = fair_shares(rates[members], supply)
        return rates[:-1]


def _padded(groups):
    """Short rows are filled with the index of a last thread, which reads nothing."""
    width = max(map(len, groups))
    return np.array([group + [-1] * (width - len(group)) for group in groups])


def simulate(steps, team, machine):
    return _Simulation(steps, team, machine).run()


class _Simulation:
    def __init__(self, steps, team, machine):
        self._steps = steps
        self._team = team
        self._machine = machine
        self._memory = _Memory(team, machine)
        self._size = size = len(team.threads)
        self._paths = [team.barrier_path(rank) for rank in range(size)]
        self._now_ns = 0.0
        self._in_l3 = set()  # what has been fetched for this step, and where to

        # The barrier in hand.
        self._arrived = 0
        self._arrivals = Counter()  # by node of the tree
        self._line_of = {}  # by node of the tree: who last had it, and until when
        self._openings = 0
        self._seen_ns = np.zeros(size)  # when each thread sees the latest opening

        # For the next product, by rank.
        self._ahead_bytes = np.zeros(size)
        self._other_bytes = np.zeros(size)  # that it has read since

        # Each thread's activity.
        self._reads_ahead = np.zeros(size, bool)
        self._step_of = np.zeros(size, int)
        self._loss = np.zeros(size, int)
        self._left_ns = np.zeros(size)
        self._demand = np.zeros(size)  # in GB/s

    def run(self):
        threads = [self._walk(rank) for rank in range(self._size)]
        spent_ns = np.zeros(len(self._steps))
        lost_ns = np.zeros((len(self._steps), len(Loss)))
        self._team.begin_step()
        while True:
            while len(due := np.flatnonzero(self._left_ns < 1e-6)):
                for rank in due.tolist():
                    self._begin(rank, next(threads[rank], _Activity(Loss.BARRIERS, math.inf)))
            rates = self._memory.rates(self._demand)
            pace = np.divide(rates, self._demand, out=np.ones(self._size), where=self._demand > 0)
            ns = (self._left_ns / pace).min()
            if ns == math.inf:
                return self._outcome(spent_ns, lost_ns)
            self._left_ns -= ns * pace
            self._now_ns += ns
            self._ahead_bytes += ns * rates * self._reads_ahead
            unused = 1 - rates.sum() / self._memory.limit_gbps
            losses = Loss.BARRIERS if self._arrived == self._size else self._loss
            np.add.at(lost_ns, (self._step_of, losses), ns * unused / self._size)
            np.add.at(spent_ns, self._step_of, ns / self._size)

    def _outcome(self, spent_ns, lost_ns):
        by_name = defaultdict(lambda: np.zeros(len(Loss)))
        for step, lost in zip(self._steps, lost_ns, strict=True):
            by_name[step.name] += step.count * lost
        token_ns = np.dot([step.count for step in self._steps], spent_ns)
        token_bytes = sum(step.count * step.distinct_bytes for step in self._steps)
        return Outcome(token_ns, token_bytes / self._memory.limit_gbps, dict(by_name))

    def _begin(self, rank, activity):
        ns = max(activity.ns, activity.bytes / self._machine.core_gbps)
        self._loss[rank] = activity.loss
        self._left_ns[rank] = ns
        self._demand[rank] = activity.bytes / ns if activity.bytes else 0

    def _walk(self, rank):
        slowdown = self._machine.slowdown
        for index, step in enumerate(self._steps):
            self._step_of[rank] = index
            own_bytes = 0 if step.own_bytes is None else step.own_bytes[rank]
            yield _Activity(Loss.SERIAL if step.repeated else Loss.WORK, slowdown * step.own_ns[rank], own_bytes)
            if step.tasks:
                yield from self._do_tasks(rank, step)
            if step.waits and self._size > 1:
                yield from self._wait(rank, step)
            elif step.waits:
                self._begin_step()

    def _do_tasks(self, rank, step):
        tasks = step.tasks[rank]
        group = [member for member, shared in step.tasks.items() if shared is tasks]
        owners = group[group.index(rank) :] + group[: group.index(rank)]  # of the runs that it turns to
        if self._other_bytes[rank] > _KEPT_BYTES:
            self._forget_what_was_read_ahead(rank)
        first_ns = tasks.first_ns
        neighbours_tried = 0
        for task, neighbours in self._team.claims(rank, tasks):
            if step.reads_weights and not neighbours_tried and (neighbours or task < 0):
                self._forget_what_was_read_ahead(rank)
            cached_bytes = 0
            if step.reads_weights and task >= 0:
                cached_bytes = min(self._ahead_bytes[owners[neighbours]], tasks.bytes[task])
                self._ahead_bytes[owners[neighbours]] -= cached_bytes
            for neighbour in owners[neighbours_tried + 1 : neighbours + 1]:
                yield _Activity(Loss.IMBALANCE, self._latency_ns(rank, neighbour))
            neighbours_tried = neighbours
            if task >= 0:
                yield _Activity(Loss.WORK, first_ns)
                first_ns = 0
                yield from self._do_task(rank, tasks, task, 0 if neighbours else cached_bytes)  # a thief reads it anew

    def _do_task(self, rank, tasks, task, cached_bytes):
        fetch = (id(tasks), task // tasks.readers, self._team.threads[rank].l3)
        read_bytes = 0 if fetch in self._in_l3 else tasks.bytes[task] - cached_bytes
        self._in_l3.add(fetch)
        ns = self._machine.slowdown * tasks.ns[task]
        cached_ns = ns * cached_bytes / max(1, tasks.bytes[task])
        yield _Activity(Loss.WORK, cached_ns)
        yield _Activity(Loss.WORK, ns - cached_ns, read_bytes)
        if self._ahead_bytes[rank]:
            self._other_bytes[rank] += read_bytes

    def _forget_what_was_read_ahead(self, rank):
        self._ahead_bytes[rank] = 0
        self._other_bytes[rank] = 0

    def _wait(self, rank, step):
        openings = self._openings
        self._arrived += 1
        for node, expected in self._paths[rank]:
            # Those that arrive together take the node's line in turn.
            holder, free_ns = self._line_of.get(node, ((rank + 1) % self._size, 0))
            free_ns = max(free_ns, self._now_ns) + self._latency_ns(holder, rank)
            self._line_of[node] = (rank, free_ns)
            yield _Activity(Loss.IMBALANCE, free_ns - self._now_ns)
            self._arrivals[node] += 1
            if self._arrivals[node] < expected:
                break
        else:
            self._open(rank)
        yield _Activity(Loss.WORK, self._machine.slowdown * step.fetch_ns)
        if self._openings == openings and step.ahead_bytes is not None:
            self._reads_ahead[rank] = True
            yield _Activity(Loss.IMBALANCE, 0, max(0, step.ahead_bytes[rank] - self._ahead_bytes[rank]))
            self._reads_ahead[rank] = False
        if self._openings == openings:
            yield _Activity(Loss.IMBALANCE, math.inf)
        yield _Activity(Loss.BARRIERS, max(0, self._seen_ns[rank] - self._now_ns))

    def _open(self, opener):
        """The opener takes the line from all that spin on it, and they then fetch it again, the nearest first."""
        latencies_ns = np.array([self._latency_ns(opener, rank) for rank in range(self._size)])
        latencies_ns[opener] = 0
        turns = latencies_ns.argsort(kind="stable").argsort()
        self._seen_ns = self._now_ns + latencies_ns.max() + latencies_ns + self._machine.wake_ns * turns
        self._left_ns[self._left_ns == math.inf] = 0
        self._left_ns[self._reads_ahead] = self._left_ns[self._reads_ahead].clip(
            max=_IN_FLIGHT_BYTES / self._machine.core_gbps
        )
        self._openings += 1
        self._arrived = 0
        self._arrivals.clear()
        self._begin_step()

    def _begin_step(self):
        self._in_l3.clear()
        self._team.begin_step()

    def _latency_ns(self, rank, other):
        one, another = (self._team.threads[each] for each in (rank, other))
        if self._team.socket_of_node[one.node] != self._team.socket_of_node[another.node]:
            return self._machine.across_sockets_ns
        return self._machine.within_l3_ns if one.l3 == another.l3 else self._machine.within_socket_ns
