# Milk yield and days open, which is only a lower bound for cows that were still open.
# The data are simulated: see data/examples/README.md.
data: ../data/examples/milk_days_open.csv
cluster: herd
traits:
  milk: # 305-day yield, in 100 kg
    mean: parity + season + milking
    subject_variance: {fixed: parity, random: [herd]}
  days_open:
    censored: {right: still_open}
    mean: parity + season
    subject_variance: {fixed: parity, random: [herd]}
association:
  subject: {fixed: milking, random: [herd]}
