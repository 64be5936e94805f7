# Milk yield and pregnancy to the first service, a binary trait.
# The data are simulated: see data/examples/README.md.
data: ../data/examples/milk_pregnancy.csv
cluster: herd
factors: {pregnant: [no, yes]}
traits:
  milk: # 305-day yield, in 100 kg
    mean: parity + season + milking
    subject_variance: {fixed: parity, random: [herd]}
  pregnant:
    family: binary
    mean: parity + season
association:
  subject: parity
  cluster: {random: [county]}
