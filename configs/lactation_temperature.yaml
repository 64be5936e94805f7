# Each cow's milk and fat against the day's maximum temperature: see docs/lactation.md.
# The data are simulated, by data/examples/recipes/lactation_temperature.py.
data: ../data/examples/lactation_temperature.csv
traits:
  milk:
    response: log(milk)
    mean: &mean
      fixed:
        - center(temperature)
        - s(dim)
        - s(parity)
        - s(calving_month, cyclic=12)
        - s(daylength(test_date, 36.9))
      random: [{group: cow, terms: center(temperature)}]
    subject_variance: {random: [cow]}
  fat:
    response: log(fat_percent / 100 * milk)
    mean: *mean
    subject_variance: {random: [cow]}
association: none
