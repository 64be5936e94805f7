# A robust random-regression test-day model: see docs/test-day.md.
# The data are simulated, by data/examples/recipes/test_days.py.
data: ../data/examples/test_days.csv
traits:
  milk:
    family: student_t
    scale_by: cow
    mean:
      fixed: herd:test_date + legendre(dim, 2)
      random:
        - group: cow
          name: genetic
          terms: legendre(dim, 2)
          pedigree: ../data/examples/test_days_pedigree.csv
        - {group: cow, name: permanent, terms: "legendre(dim, 2)"}
