"""The wayfinding agents."""

import numpy as np
import pytest
import shapely

from livingness.analyses import agents
from livingness.analyses.agents import BLANK, AgentOptions, breed_rules, simulate_journeys
from livingness.analyses.visibility import compute_visibility_graph
from livingness.sources.plans import read_vector_walls
from tests.analyses.plans import MAZE, WARD, create_lattice, create_random_lattice
from tests.support.helpers import get_test_data_path


def load_plan(path, spacing, at):
    lattice = create_lattice(read_vector_walls(str(path), path.name, []).segments, spacing, at)
    return lattice, compute_visibility_graph(lattice.points, lattice.walls)


def compute_rates(plan, **options):
    """Return the arrival rates of the last generations and of random walks."""
    journeys, _ = simulate_journeys(*plan, AgentOptions(**options))
    return np.mean([(each.arrival_rates[-5:].mean(), each.random_walk_rate) for each in journeys], axis=0)


def test_gallery_agents_exceed_random_walks_and_agents_without_inheritance():
    plan = load_plan(get_test_data_path("plans/gallery_lines.mif"), 0.04, (3.01, 6.7))
    rate, random_walk_rate = compute_rates(plan)
    assert rate >= max(0.5, 3 * random_walk_rate, 2 * compute_rates(plan, inheritance=False)[0])
    assert rate > compute_rates(plan, trail=False)[0]


def test_fewer_agents_arrive_in_the_maze_than_in_the_ward():
    maze, ward = (load_plan(path, 0.9, (20, 12)) for path in (MAZE, WARD))
    rates = [
        [compute_rates(plan, journeys=12, generations=15, seed=seed)[0] for plan in (maze, ward)] for seed in range(10)
    ]
    assert np.less(*np.transpose(rates)).sum() >= 9


@pytest.mark.parametrize("seed", range(2))
def test_no_agent_touches_a_wall_and_lengths_are_those_walked(monkeypatch, seed):
    lattice, walk_agents, steps = create_random_lattice(seed), agents._walk_agents, set()

    def record_walks(environment, rules, start, sight_lengths, budget, *arguments):
        walk_agents(environment, rules, start, sight_lengths, budget, *arguments)
        for length, path, count in zip(*arguments[-1], strict=True):
            steps.update(zip(path[: count - 1].tolist(), path[1:count].tolist(), strict=True))
            if length < np.inf:
                steps.add((path[count - 1], sight_lengths.argmin()))
                walked = shapely.LineString(lattice.points[[*path[:count], sight_lengths.argmin()]]).length
                assert budget >= length == pytest.approx(walked)

    monkeypatch.setattr(agents, "_walk_agents", record_walks)
    graph = compute_visibility_graph(lattice.points, lattice.walls)
    journeys, lost_shares = simulate_journeys(lattice, graph, AgentOptions(journeys=4, generations=5, seed=seed))
    lines = shapely.linestrings(lattice.points[np.array(list(steps))])
    assert len(lines) > 500
    assert not shapely.intersects(lines, shapely.multilinestrings(lattice.walls.reshape(-1, 2, 2))).any()
    assert not any(graph.get_visible_mask(journey.target)[journey.start] for journey in journeys)
    assert 0 < lost_shares.sum() < 1


def test_offspring_inherit_three_quarters_of_one_highly_valued_parent():
    rules = np.repeat(np.arange(60), 64).reshape(60, 64)
    offspring = breed_rules(rules, np.arange(60.0), 200, agents.INHERITED_SHARE, np.random.default_rng(0))
    parents = offspring.max(axis=1)
    assert ((offspring == parents[:, None]).sum(axis=1) == 48).all() and ((offspring == BLANK).sum(axis=1) == 16).all()
    assert parents.mean() > 50 and len(set(parents)) > 10
