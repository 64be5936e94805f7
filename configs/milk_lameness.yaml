# Milk yield and a lameness score, an ordinal trait.
# The data are simulated: see data/examples/README.md.
data: ../data/examples/milk_lameness.csv
cluster: herd
factors: {lameness: [sound, mild, moderate, severe]}
traits:
  milk: # 305-day yield, in 100 kg
    mean: parity + season + milking
    subject_variance: {fixed: parity, random: [herd]}
  lameness:
    family: ordinal
    mean: parity + grazing
association:
  subject: parity
