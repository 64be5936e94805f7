# A sire model in which the genetic covariances of regions follow their similarity: see
# docs/structural.md. The data are simulated, by data/examples/recipes/sire_regions.py.
data: ../data/examples/sire_regions.csv
factors: [herd_year_season, age]
traits:
  milk:
    mean:
      fixed: herd_year_season + age + region:dim
      random:
        - group: sire
          model: sire
          terms: 0 + region
          pedigree: ../data/examples/sire_regions_pedigree.csv
          covariance:
            pairs: ../data/examples/sire_regions_pairs.csv
            terms: [management, genetic_similarity]
    subject_variance: 0 + region
