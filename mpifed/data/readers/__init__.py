"""One reader for each kind of data. Each yields portions of samples, and checks only its own format."""
