"""Training batches that are made anew each time: by a random Dataset, and by `data.transform`."""
