# The herds on which every example is simulated.
records: 3000
clusters: 60
size_cv: 0.6
cluster_columns:
  county: groups(10)
  milking: {2X: 0.65, 3X: 0.35}
  grazing: {housed: 0.5, pasture: 0.5}
subject_columns:
  parity: {first: 0.4, later: 0.6}
  season: {autumn: 1, spring: 1, summer: 1, winter: 1}
  days_in_milk: integers(200, 400)
censoring:
  right: integers(150, 300)
