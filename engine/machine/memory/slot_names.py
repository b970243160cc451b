"""What the names that boards give to memory slots and sensors tell of sockets and channels."""

import re
from collections import Counter
from typing import NamedTuple

_SOCKET = re.compile(r"(?<![A-Z])(?:CPU|PROC|P|SOCKET)[ _]*(\d)(?!\d)", re.IGNORECASE)
_NODE = re.compile(r"NODE[ _]?(\d{1,3})", re.IGNORECASE)
_CHANNEL_IN_LOCATOR = re.compile(r"DIMM[ _]?(?:P\d_)?([A-Z])\d|^DIMM[ -]\d([A-Z])$|_C(\d+)D\d$", re.IGNORECASE)
_CHANNEL_NAMED = re.compile(r"((?:(?:NODE|CONTROLLER)[ _]?\d+[ _-])?CHANNEL[ _]?(?:\d+|[A-Z]))", re.IGNORECASE)
_LETTER_AND_NUMBER = re.compile(r"(?:DIMM_?)?([A-Z])([1-9]\d{0,2})")
_NUMBERED = re.compile(r"(?:CPU\d-)?DIMM_?(\d{1,3})(?:_CPU\d)?")
_MOST_SLOTS_PER_CHANNEL = 3
_FEWEST_CHANNELS_PER_SOCKET = 3  # on a board with several


class SlotName(NamedTuple):
    locator: str
    bank: str


class Place(NamedTuple):
    socket: int | None  # counted from 0
    channel: str | None  # where slots are only numbered, the name of the one to fill first


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts A2 before A10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,9})", name))]


def sockets_named(names: list[str]) -> list[int | None]:
    """Return each name's socket, from 0. A board counts from 1 unless one of its names says 0."""
    numbers = [_number_in(_SOCKET, name) for name in names]
    first = 0 if 0 in numbers else 1
    return [None if number is None else number - first for number in numbers]


def places_of(names: list[SlotName], socket_count: int, cpu_channels: int | None) -> list[Place]:
    """Place a board's slots, given in the firmware's order. `cpu_channels` is that of one socket."""
    if places := _lettered_by_socket(names, cpu_channels):
        return places
    channels = [_channel_named(name) for name in names]
    sockets = _fill_in_sockets(_sockets(names, channels, socket_count, cpu_channels), socket_count)
    crowding = Counter(place for place in map(Place, sockets, channels) if place.channel)
    if max(crowding.values(), default=0) > _MOST_SLOTS_PER_CHANNEL:  # the letters are risers or branches
        return [Place(socket, None) for socket in sockets]
    if cpu_channels and not any(channels):
        for socket in set(sockets) - {None}:
            indices = [index for index in range(len(names)) if sockets[index] == socket]
            numbered = _numbered_channels([names[index].locator for index in indices], cpu_channels)
            for index, channel in zip(indices, numbered, strict=False):
                channels[index] = channel
    return list(map(Place, sockets, channels))


def _number_in(pattern: re.Pattern[str], name: str) -> int | None:
    found = pattern.search(name)
    return int(found[1]) if found else None


def _lettered_by_socket(names: list[SlotName], cpu_channels: int | None) -> list[Place]:
    """On Dell's servers, A1 to A12 are the first socket's slots, numbered round its channels in the order to fill."""
    matches = [_LETTER_AND_NUMBER.fullmatch(locator) for locator in dict.fromkeys(name.locator for name in names)]
    slots = [match for match in matches if match]
    per_letter = Counter(slot[1] for slot in slots)
    if len(slots) < len(names) or max(per_letter.values(), default=0) <= _MOST_SLOTS_PER_CHANNEL:
        return []
    places = []
    for slot in slots:
        socket = sorted(per_letter).index(slot[1])
        if cpu_channels:
            first = (int(slot[2]) - 1) % cpu_channels + 1
            places.append(Place(socket, f"{slot[0].removesuffix(slot[2])}{first}"))
        else:
            places.append(Place(socket, None))
    return places


def _channel_named(name: SlotName) -> str | None:
    if found := _CHANNEL_IN_LOCATOR.search(name.locator):
        return "".join(found.groups("")).upper()
    found = _CHANNEL_NAMED.search(f"{name.locator} {name.bank}")
    return re.sub(r"(?i)^CHANNEL[ _]?", "", found[1]) if found else None


def _sockets(
    names: list[SlotName], channels: list[str | None], socket_count: int, cpu_channels: int | None
) -> list[int | None]:
    in_locators = sockets_named([name.locator for name in names])
    in_banks = sockets_named([name.bank for name in names])
    named = [bank if own is None else own for own, bank in zip(in_locators, in_banks, strict=True)]
    if any(socket is not None for socket in named):
        return named
    return _sockets_by_letter(channels, socket_count, cpu_channels) or _sockets_by_node(names, socket_count) or named


def _sockets_by_letter(channels: list[str | None], socket_count: int, cpu_channels: int | None) -> list[int | None]:
    """X99, C612 and C621 boards letter their channels straight through: A to D on one socket, E to H on the next."""
    letters = sorted({channel for channel in channels if channel})
    if not letters or not all(len(letter) == 1 and letter.isalpha() for letter in letters):
        return []
    enough_letters = len(letters) >= _FEWEST_CHANNELS_PER_SOCKET * socket_count
    if None in channels:  # empty slots are called NO DIMM, so some letters are not seen
        if not cpu_channels or socket_count == 1:
            return []
        letters = list("ABCDEFGHJKLMNPQRSTUVWXYZ" if "I" not in letters else "ABCDEFGHIJKLMNOPQRSTUVWX")
        per_socket = cpu_channels
    elif cpu_channels and len(letters) % cpu_channels == 0:  # which allows for a socket without a CPU
        per_socket = cpu_channels
    elif not cpu_channels and len(letters) % socket_count == 0 and enough_letters:
        per_socket = len(letters) // socket_count
    else:
        return []
    sockets = [letters.index(channel) // per_socket if channel in letters else None for channel in channels]
    starts_again = None not in channels and len(letters) < socket_count * per_socket
    return [] if starts_again else sockets


def _sockets_by_node(names: list[SlotName], socket_count: int) -> list[int | None]:
    """A firmware's "node" is a socket or one of its memory controllers, so each socket has equally many."""
    nodes = [_number_in(_NODE, f"{name.locator} {name.bank}") for name in names]
    distinct = sorted({node for node in nodes if node is not None})
    if not distinct or None in nodes or len(distinct) % socket_count:
        return []
    return [distinct.index(node) * socket_count // len(distinct) for node in nodes if node is not None]


def _fill_in_sockets(named: list[int | None], socket_count: int) -> list[int | None]:
    """Slots are listed socket by socket. That places those without a name, if it holds for all that have one."""
    count = max([socket_count, *(socket + 1 for socket in named if socket is not None)])
    in_order: list[int | None] = [index * count // len(named) for index in range(len(named))]
    confirmed = count == 1 or len(set(named) - {None}) == count
    agrees = all(socket in (None, place) for socket, place in zip(named, in_order, strict=True))
    return in_order if confirmed and agrees else named


def _numbered_channels(locators: list[str], cpu_channels: int) -> list[str]:
    """The channels of one socket's slots on Dell's, HP's and Lenovo's workstations, or none for another layout."""
    numbers = [int(found[1]) for found in map(_NUMBERED.fullmatch, locators) if found]
    if len(set(numbers)) < len(locators):
        return []
    if len(numbers) == cpu_channels:
        return locators
    if len(numbers) != 2 * cpu_channels:
        return []
    # The firmware lists a channel's two slots together.
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    if all(second == first + cpu_channels for first, second in pairs):  # Dell and Lenovo: 1 with 5, 2 with 6
        firsts = locators[::2]
    elif locators[0].startswith("CPU") and numbers == sorted(numbers) and cpu_channels % 2 == 0:
        # HP numbers straight across the CPU, and the slot farther from it is filled first: 1, 3, 6, 8.
        firsts = locators[:cpu_channels:2] + locators[cpu_channels + 1 :: 2]
    else:
        return []
    return [firsts[index // 2] for index in range(len(locators))]
