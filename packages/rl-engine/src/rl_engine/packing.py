"""Pack episodes into micro-batches under a token budget, balanced over data-parallel replicas."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from rl_engine.interfaces import Layout
from rl_engine.types import Batch, Episode

Sized = tuple[int, Batch]
FILLER = -1
"""The group of an episode that only keeps a rank in step with the others."""
CPU_ENOUGH_TOKENS = 1152
"""The `torch` trainer's `Layout.enough_tokens` on CPU."""
PROMPTS_IN_A_PIECE = 10
"""To save memory a group is cut, and its prompt computed again, once that adds only a tenth to the work."""


def pack(episodes: Sequence[Episode], budget: int, layout: Layout) -> list[Batch]:
    """Batches for a trainer, with batch `i` meant for replica `i % layout.data_parallel`.

    An episode larger than the budget gets a batch to itself; nothing is cut.
    """
    replicas = layout.data_parallel
    share = sum(size for size, _ in _pieces(episodes, budget, layout)) // replicas
    # A small update must still be cut into enough pieces for every replica.
    pieces = list(_pieces(episodes, budget if replicas == 1 else min(budget, share), layout))
    capacity = min(budget, layout.enough_tokens or budget)
    packed = [_best_fit(part, capacity) for part in _balance(pieces, replicas)]
    # Collectives need every replica to run equally many passes.
    passes = max(map(len, packed))
    return [
        batches[turn] if turn < len(batches) else [_filler(episodes[0])]
        for turn in range(passes)
        for batches in packed
    ]


def piece_limit(prompt_tokens: int, budget: int, enough_tokens: int | None) -> int:
    """The most tokens in a piece of a group, with its prompt."""
    return min(budget, max(enough_tokens or budget, PROMPTS_IN_A_PIECE * prompt_tokens))


def _pieces(episodes: Sequence[Episode], budget: int, layout: Layout) -> Iterator[Sized]:
    """Runs of episodes that share one copy of a prompt, each as long as the budget allows."""
    if not layout.shares_prompts:
        for episode in episodes:
            size = len(episode.prompt) + len(episode.tokens)
            yield size + -size % layout.multiple, [episode]
        return
    for _, (first, *others) in groupby(episodes, lambda episode: episode.group):
        limit = piece_limit(len(first.prompt), budget, layout.enough_tokens)
        size, piece = len(first.prompt) + len(first.tokens), [first]
        for episode in others:
            if size + len(episode.tokens) > limit:
                yield size, piece
                size, piece = len(episode.prompt), []
            size += len(episode.tokens)
            piece.append(episode)
        yield size, piece


def _balance(pieces: list[Sized], replicas: int) -> list[list[Sized]]:
    """Largest piece first, each to the replica with the fewest tokens."""
    parts: list[list[Sized]] = [[] for _ in range(replicas)]
    loads = [(0, replica) for replica in range(replicas)]
    for piece in sorted(pieces, key=lambda piece: -piece[0]):
        load, replica = loads[0]
        parts[replica].append(piece)
        heapq.heapreplace(loads, (load + piece[0], replica))
    return parts


def _best_fit(pieces: list[Sized], capacity: int) -> list[Batch]:
    batches: list[Batch] = []
    gaps: list[tuple[int, int]] = []
    for size, piece in pieces:
        tightest = bisect_left(gaps, (size, 0))
        if tightest < len(gaps):
            gap, index = gaps.pop(tightest)
        else:
            gap, index = capacity, len(batches)
            batches.append([])
        batches[index] += piece
        insort(gaps, (gap - size, index))
    return batches


def _filler(like: Episode) -> Episode:
    zero = like.gen[:1] * 0
    return replace(
        like,
        group=FILLER,
        prompt=like.prompt[:1],
        tokens=like.tokens[:1],
        gen=zero,
        advantage=0,
        weight=0,
        old=None,
        ref=zero,
    )
