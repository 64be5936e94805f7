# Cell scores as a mixture of healthy and infected udder halves: see docs/mixture.md.
# The data are simulated, by data/examples/recipes/cell_scores.py.
data: ../data/examples/cell_scores.csv
traits:
  scs:
    response: cell_score(scc)
    family: mixture
    status: {column: infected, by: pathogen}
    mean:
      fixed: herd_test_day + parity + side + wilmink(dim)
      random: [goat, {group: [goat, side], name: half}]
