# For `hetcov select`: what changes the variances of milk and interval, and their association?
# The data are simulated: see data/examples/README.md.
data: ../data/examples/milk_interval.csv
cluster: herd
traits:
  milk:
    mean: parity + season + milking
  interval:
    mean: parity + season
candidates:
  subject: {fixed: [parity, season, milking], random: [herd]}
  cluster: {fixed: [grazing], random: [county]}
