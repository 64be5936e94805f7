# Milk yield and the number of cases of mastitis, a count.
# The data are simulated: see data/examples/README.md.
data: ../data/examples/milk_mastitis.csv
cluster: herd
traits:
  milk: # 305-day yield, in 100 kg
    mean: parity + season + milking
    subject_variance: {fixed: parity, random: [herd]}
  cases:
    family: poisson
    mean: parity + offset(log(days_in_milk / 305))
association:
  subject: milking
