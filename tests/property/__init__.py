"""The seeded property test: random schemas, queries and changes against recomputation."""
