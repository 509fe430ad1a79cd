"""Ordering nodes that each have up to two neighbors into chains."""

NO_LINK = -1


def traverse_links(links: list[list[int]]) -> list[list[int]]:
    """Return the nodes of each chain in order. A cycle repeats its first node. `links` has two neighbors a node."""
    visited, chains = {NO_LINK}, []
    for first in sorted(range(len(links)), key=lambda node: NO_LINK not in links[node]):
        chain, next_nodes = [], [first]
        while next_nodes := [node for node in next_nodes if node not in visited]:
            visited.add(next_nodes[0])
            chain.append(next_nodes[0])
            next_nodes = links[next_nodes[0]]
        if chain:
            chains.append(chain if NO_LINK in links[first] else [*chain, first])
    return chains
