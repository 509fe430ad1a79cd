"""Wayfinding agents after Puusepp (Coates et al., "Topological Approximations for Spatial Representations").

Agents walk on a lattice whose odd rows count as shifted by half a step, so that each point has six neighbors on three
axes. Each journey has its own population.
"""

from typing import Any, NamedTuple

import numpy as np

from livingness.analyses.lattice import Lattice
from livingness.analyses.progress import ProgressCallback, ignore_progress
from livingness.analyses.shortest_paths import SightLineSearch
from livingness.analyses.visibility import MOVE_OFFSETS, THREAD_COUNT, VisibilityGraph, compute_move_masks
from livingness.concurrency import map_with_prefetch
from livingness.errors import InputError
from livingness.jit.decorators import helper, kernel

SENSOR_COUNT = 6
SENSOR_MOVES = np.array([(0, 1, 5, 2, 6, 3), (0, 4, 1, 2, 3, 7)])
"""For even and odd rows, the index into `MOVE_OFFSETS` of each sensor, clockwise from the next column."""
BLANK = -1
"""A rule that has not been set, or a neighbor that a wall hides."""
AGENT_COUNT = 60
TOURNAMENT_SIZE = 10
INHERITED_SHARE = 0.75
TRAIL_STEPS = 30
"""An agent senses its own trail for this many steps."""
RANDOM_STEP_PROBABILITY = 0.03
BUDGET_FACTOR = 10
"""An agent fails if it does not arrive within this multiple of the shortest path's length."""
FINAL_GENERATIONS = 5
"""Rates, detours and the map of lost agents are taken over this many last generations."""
MAX_JOURNEYS, MAX_GENERATIONS = 1000, 1000


class AgentOptions(NamedTuple):
    """The options of `livingness.wayfind` that concern the agents."""

    journeys: int = 24
    generations: int = 40
    trail: bool = True
    inheritance: bool = True
    seed: int = 0

    def validate(self) -> None:
        """Raise `InputError` if an option is out of range."""
        for name, limit in (("journeys", MAX_JOURNEYS), ("generations", MAX_GENERATIONS)):
            if getattr(self, name) not in range(1, limit + 1):
                raise InputError(f"{name}: it should be from 1 to {limit:,}, but is {getattr(self, name)}.")
        if self.seed < 0:
            raise InputError(f"seed: it should be 0 or more, but is {self.seed}.")


class JourneyResult(NamedTuple):
    """The outcome of one journey. `start`, `target` and `path` are indices of lattice points.

    Attributes
    ----------
    shortest_length : float
    arrival_rates : numpy.ndarray
        The share of agents that arrived in each generation.
    random_walk_rate : float
        The share of agents without rules that arrived. They too walk straight to a target in sight.
    detour : float
        The mean length of the arrivals over `shortest_length`, or NaN if there is none.
    path : numpy.ndarray
        The walk of the agent with the highest value in the last generation. It ends at `target` if it arrived.
    """

    start: int
    target: int
    shortest_length: float
    arrival_rates: np.ndarray
    random_walk_rate: float
    detour: float
    path: np.ndarray


class _Environment(NamedTuple):
    """`visit_times` is the trail: the value of `clock[0]` when an agent last stood on each point."""

    neighbors: np.ndarray
    step_lengths: np.ndarray
    visit_times: np.ndarray
    clock: np.ndarray
    random_state: np.ndarray


class _Walks(NamedTuple):
    """One row for each agent. `lengths` is infinite for one that failed, and `paths` is valid up to `point_counts`."""

    lengths: np.ndarray
    paths: np.ndarray
    point_counts: np.ndarray


def simulate_journeys(
    lattice: Lattice, graph: VisibilityGraph, options: AgentOptions, progress: ProgressCallback = ignore_progress
) -> tuple[list[JourneyResult], np.ndarray]:
    """Evolve agents on random journeys, whose targets are out of sight of their starts unless the plan is convex.

    Returns
    -------
    journeys : list of JourneyResult
    lost_shares : numpy.ndarray
        For each point, its share of the steps of each journey's agents that failed, averaged over the journeys.
    """
    positions, point_count = lattice.compute_positions(), len(lattice.points)
    neighbors = _find_neighbors(lattice)
    step_lengths = np.linalg.norm(positions[neighbors] - positions[:, None], axis=2)
    occluded_points = np.flatnonzero(graph.connectivity < point_count - 1)

    def simulate_journey(rng: np.random.Generator) -> tuple[JourneyResult, np.ndarray]:
        target = int(rng.choice(occluded_points if len(occluded_points) else point_count))
        is_visible = graph.get_visible_mask(target)
        start = int(rng.choice(np.flatnonzero(np.arange(point_count) != target if is_visible.all() else ~is_visible)))
        search = SightLineSearch(graph, positions)
        shortest_length = float(search.compute_distances(lattice.points[start], lattice.points[[target]])[0])
        sight_lengths = np.where(is_visible, np.linalg.norm(positions - positions[target], axis=1), np.inf)
        random_state = rng.integers(1, 2**63, 1, np.uint64)
        environment = _Environment(neighbors, step_lengths, np.zeros(point_count, int), np.zeros(1, int), random_state)
        return _evolve_population(environment, start, target, shortest_length, sight_lengths, options, rng)

    results, lost_shares = [], np.zeros(point_count)
    generators = np.random.default_rng(options.seed).spawn(options.journeys)
    with map_with_prefetch(simulate_journey, generators, THREAD_COUNT) as outcomes:
        for result, lost_steps in outcomes:
            results.append(result)
            lost_shares += lost_steps / options.journeys
            progress("Simulating journeys", len(results), options.journeys)
    return results, lost_shares


def _find_neighbors(lattice: Lattice) -> np.ndarray:
    """Return the index of the point at each sensor of each point, or `BLANK` if a wall is in between."""
    moves = SENSOR_MOVES[lattice.points[:, 0] % 2]
    masks = compute_move_masks(lattice.georef.shape, lattice.walls)[*lattice.points.T]
    index_map = lattice.create_map(np.arange(len(lattice.points)), BLANK)
    neighbors = index_map[*np.moveaxis(lattice.points[:, None] + MOVE_OFFSETS[moves], 2, 0)]
    return np.where(masks[:, None] >> moves & 1, neighbors, BLANK)


def _evolve_population(
    environment: _Environment,
    start: int,
    target: int,
    shortest_length: float,
    sight_lengths: np.ndarray,
    options: AgentOptions,
    rng: np.random.Generator,
) -> tuple[JourneyResult, np.ndarray]:
    """Return the result, and each point's steps by agents that failed as a share of the steps of all agents."""
    budget, min_step_length = BUDGET_FACTOR * shortest_length, environment.step_lengths[environment.neighbors >= 0]
    max_point_count = int(budget / min_step_length.min(initial=budget)) + 3
    walks = _Walks(
        np.empty(AGENT_COUNT), np.empty((AGENT_COUNT, max_point_count), np.int32), np.empty(AGENT_COUNT, int)
    )
    rules, values = np.full((AGENT_COUNT, 2**SENSOR_COUNT), BLANK, np.int8), np.zeros(AGENT_COUNT)
    random_arrivals = []
    for _ in range(FINAL_GENERATIONS):
        _walk_agents(environment, rules, start, sight_lengths, budget, 0, 1.0, walks)
        random_arrivals.append(np.isfinite(walks.lengths))
    detours, lost_steps, step_count = np.empty((options.generations, AGENT_COUNT)), np.zeros(len(sight_lengths)), 0
    trail_steps, inherited_share = TRAIL_STEPS * options.trail, INHERITED_SHARE * options.inheritance
    for generation in range(options.generations):
        _walk_agents(environment, rules, start, sight_lengths, budget, trail_steps, RANDOM_STEP_PROBABILITY, walks)
        detours[generation] = walks.lengths / shortest_length
        has_failed = np.isinf(walks.lengths)
        if generation >= options.generations - FINAL_GENERATIONS:
            is_lost_step = (np.arange(max_point_count) < walks.point_counts[:, None]) & has_failed[:, None]
            lost_steps += np.bincount(walks.paths[is_lost_step], minlength=len(lost_steps))
            step_count += walks.point_counts.sum()
        values = np.where(has_failed, 0, values + 1 / detours[generation])
        rules[has_failed] = breed_rules(rules, values, int(has_failed.sum()), inherited_share, rng)
    best_agent, final_detours = values.argmax(), detours[-FINAL_GENERATIONS:]
    path = walks.paths[best_agent, : walks.point_counts[best_agent]]
    result = JourneyResult(
        start,
        target,
        shortest_length,
        np.isfinite(detours).mean(axis=1),
        float(np.mean(random_arrivals)),
        final_detours[np.isfinite(final_detours)].mean() if np.isfinite(final_detours).any() else np.nan,
        np.append(path, target if values[best_agent] else path[-1]),
    )
    return result, lost_steps / step_count


def breed_rules(
    rules: np.ndarray, values: np.ndarray, count: int, inherited_share: float, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` tables with a random `inherited_share` of a tournament winner's `rules`. The rest is blank."""
    entrants = rng.integers(len(rules), size=(count, TOURNAMENT_SIZE))
    parents = entrants[np.arange(count), values[entrants].argmax(axis=1)]
    is_inherited = np.arange(rules.shape[1]) < inherited_share * rules.shape[1]
    return np.where(rng.permuted(np.tile(is_inherited, (count, 1)), axis=1), rules[parents], BLANK)


@helper
def _draw_uniform(state: np.ndarray) -> Any:
    """Advance Marsaglia's xorshift64, and return a number in [0, 1). NumPy's generators need Numba's runtime."""
    state[0] ^= state[0] << np.uint64(13)
    state[0] ^= state[0] >> np.uint64(7)
    state[0] ^= state[0] << np.uint64(17)
    return np.int64(state[0] >> np.uint64(11)) * 2.0**-53


@kernel
def _walk_agents(
    environment: _Environment,
    rules: np.ndarray,
    start: int,
    sight_lengths: np.ndarray,
    budget: float,
    trail_steps: int,
    random_step_probability: float,
    walks: _Walks,
) -> None:
    """Walk each agent until the target is in sight or `budget` is spent. Invariant: each step is to a neighbor.

    A sensor is active at a wall or a fresh trail. A rule that is blank or leads into a wall is drawn at random.
    """
    neighbors, visit_times, random_state = environment.neighbors, environment.visit_times, environment.random_state
    time = environment.clock[0]
    for agent in range(len(rules)):
        point, length, count = start, 0.0, 1
        walks.paths[agent, 0] = start
        time += trail_steps  # No agent senses another's trail.
        while length <= budget and sight_lengths[point] == np.inf:
            time += 1
            visit_times[point], state, wall_count = time, 0, 0
            for sensor in range(SENSOR_COUNT):
                neighbor = neighbors[point, sensor]
                wall_count += neighbor == BLANK
                state |= ((neighbor == BLANK) | (time - visit_times[neighbor] < trail_steps)) << sensor
            if wall_count == SENSOR_COUNT:
                break
            is_random = _draw_uniform(random_state) < random_step_probability
            direction = BLANK if is_random else rules[agent, state]
            while direction == BLANK or neighbors[point, direction] == BLANK:
                direction = int(_draw_uniform(random_state) * SENSOR_COUNT)
            if not is_random:
                rules[agent, state] = direction
            point, length = neighbors[point, direction], length + environment.step_lengths[point, direction]
            walks.paths[agent, count] = point
            count += 1
        length += sight_lengths[point]
        walks.lengths[agent], walks.point_counts[agent] = length if length <= budget else np.inf, count
    environment.clock[0] = time
