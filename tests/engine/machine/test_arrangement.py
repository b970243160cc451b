from collections import Counter

import msgspec
import pytest

from rigtune import InputError, Settings
from rigtune.engine.machine.arrangement import arrange
from support.machines import made_up_machine

EPYC_NPS2 = made_up_machine(sockets=2, nodes_per_socket=2, l3_per_node=2, cores_per_l3=4)  # 32 cores


def cpus_of(topology, **settings):
    return sorted(thread.cpu for thread in arrange(topology, Settings(**settings)).decode)


def test_core_sets():
    assert cpus_of(EPYC_NPS2) == list(range(32))
    assert cpus_of(EPYC_NPS2, cores="smt") == list(range(64))
    assert cpus_of(EPYC_NPS2, cores="1,33,9") == [1, 9, 33]
    assert cpus_of(EPYC_NPS2, nodes="3") == list(range(24, 32))


def test_performance_cores_come_first_and_can_be_chosen_alone():
    machine = made_up_machine(sockets=1, smt=1)
    machine.cores[:2] = [msgspec.structs.replace(core, efficiency=True) for core in machine.cores[:2]]
    assert cpus_of(machine, cores="performance") == cpus_of(machine, threads=2) == [2, 3]


@pytest.mark.parametrize("threads", range(1, 33))
def test_fewer_threads_than_cores_are_spread_evenly(threads):
    pinned = arrange(EPYC_NPS2, Settings(threads=threads)).decode
    assert len({thread.cpu % 32 for thread in pinned}) == threads
    for level, count in (("node", 4), ("l3", 8)):
        taken = Counter(getattr(thread, level) for thread in pinned)
        assert max(taken.values()) - min(taken[place] for place in range(count)) <= 1


def test_a_core_whose_first_cpu_is_not_allowed_is_still_used():
    assert cpus_of(made_up_machine(allowed_cpus=(0, 8, 9))) == [0, 9]


def test_a_quota_lowers_the_default_and_warns_above_it():
    machine = made_up_machine(cpu_quota=2.5)
    assert len(cpus_of(machine)) == 2
    assert "quota of 2.5" in arrange(machine, Settings(threads=4)).notices[0].message


def test_prompts_and_decoding_have_their_own_counts():
    arranged = arrange(EPYC_NPS2, Settings(threads=8, batch_threads=48))
    assert (len(arranged.decode), len({thread.cpu for thread in arranged.prompt})) == (8, 48)


@pytest.mark.parametrize(
    ("settings", "homes"),
    [
        ({"placement": "first-touch"}, [("default", 1)]),
        ({"placement": "interleave"}, [("interleave 0-3", 1)]),
        ({"placement": "mirror"}, [(f"bind {node}", 1) for node in range(4)]),
        ({"placement": "mirror", "mirror_scope": "socket"}, [("interleave 0-1", 1), ("interleave 2-3", 1)]),
        ({"placement": "row-split", "cores": "0-2,8"}, [("bind 0", 0.75), ("bind 1", 0.25)]),
        ({"placement": "row-split", "nodes": "2"}, [("bind 2", 1)]),
    ],
)
def test_homes(settings, homes):
    arranged = arrange(EPYC_NPS2, Settings(**settings))
    assert [(str(home.policy), home.share) for home in arranged.homes] == homes
    assert all(thread.node in arranged.homes[thread.home].nodes for thread in arranged.decode)


@pytest.mark.parametrize(("threads", "batch_threads"), [(1, 32), (32, 1), (3, 5), (70, 2)])
def test_every_slice_has_threads_in_both_phases(threads, batch_threads):
    arranged = arrange(EPYC_NPS2, Settings(placement="row-split", threads=threads, batch_threads=batch_threads))
    for pinned in (arranged.decode, arranged.prompt):
        assert {thread.home for thread in pinned} == set(range(len(arranged.homes)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cores": "2,99"}, "CPU 99 is absent or not allowed. Choose from 0-63"),
        ({"nodes": "1,7"}, "Node 7 is absent or not allowed. Choose from 0-3"),
        ({"nodes": "1", "cores": "0"}, "Node 1 has none of the chosen CPUs"),
    ],
)
def test_what_is_absent_is_named_with_the_allowed_set(settings, message):
    with pytest.raises(InputError, match=message):
        arrange(EPYC_NPS2, Settings(**settings))
