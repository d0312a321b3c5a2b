"""One reader for each kind of data. Each yields lots of samples, and checks only its own format."""
