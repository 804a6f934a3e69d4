"""From a config to its tables: cells, batches that share their points, and workers."""
